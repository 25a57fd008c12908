"""IMPALA's residual torso (Espeholt et al., 2018), with the additions of Beyond the Rainbow."""

import math
from collections.abc import Sequence
from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional

from dqn.common.checks import Width, checked
from dqn.networks.encoder import InputShape
from dqn.networks.torsos.plain import Flatten, MapNorm, UnitRange, dense_layers, image_shape

_CHANNELS = (16, 32, 32)
_FIRST_ITERATIONS = 15


class SpectralConv2d(nn.Conv2d):
    """A convolution whose weight, as a matrix, is divided by its largest singular value.

    Each pass in training mode refines the estimate by one power iteration. torch's own
    `spectral_norm` does so with `out=`, which vmap refuses, so it could not serve several seeds.
    """

    def __init__(self, inputs: int, outputs: int, kernel: int, padding: int) -> None:
        super().__init__(inputs, outputs, kernel, padding=padding)
        self.direction = nn.Buffer(torch.randn(outputs))
        for _ in range(_FIRST_ITERATIONS):
            self._iterate()

    @torch.no_grad()
    def _iterate(self) -> None:
        matrix = self.weight.flatten(1)
        self.direction.copy_(functional.normalize(matrix @ (self.direction @ matrix), dim=0))

    def normalized_weight(self) -> Tensor:
        # A soft average of two directions is shorter than 1.
        direction = functional.normalize(self.direction, dim=0)
        return self.weight / torch.linalg.vector_norm(direction @ self.weight.flatten(1))

    def forward(self, input: Tensor) -> Tensor:
        if self.training:
            self._iterate()
        return functional.conv2d(input, self.normalized_weight(), self.bias, padding=self.padding)


class AdaptiveMaxPool(nn.Module):
    """`nn.AdaptiveMaxPool2d` for one input size. torch's has no deterministic gradient on CUDA."""

    def __init__(self, height: int, width: int, size: int) -> None:
        super().__init__()
        self.rows = nn.Buffer(_windows(height, size), persistent=False)
        self.columns = nn.Buffer(_windows(width, size), persistent=False)

    def forward(self, maps: Tensor) -> Tensor:
        return maps[:, :, self.rows].amax(3)[..., self.columns].amax(4)


def _windows(length: int, size: int) -> Tensor:
    """The indices [size, longest] of each window; a shorter one repeats its last."""
    steps = torch.arange(size).unsqueeze(1)
    first, last = steps * length // size, ((steps + 1) * length - 1) // size
    return torch.minimum(first + torch.arange(int((last - first).max()) + 1), last)


class Residual(nn.Module):
    def __init__(self, channels: int, spectral_norm: bool) -> None:
        super().__init__()
        convolution = SpectralConv2d if spectral_norm else nn.Conv2d
        self.first, self.second = (convolution(channels, channels, 3, padding=1) for _ in range(2))

    def forward(self, maps: Tensor) -> Tensor:
        return maps + self.second(self.first(maps.relu()).relu())


class Impala(nn.Sequential):
    """Three stages of a convolution, a pooling that halves the image, and two residual blocks.

    `width` multiplies the channels. `spectral_norm` applies within the residual blocks. `pool`
    brings the last maps to pool × pool, whatever the size of the image. `min_max` and the
    attribute `map_shape` are as for `ConvNet`.
    """

    @checked
    def __init__(
        self,
        input_shape: InputShape,
        width: Annotated[float, Field(gt=0, le=32)] = 1,
        spectral_norm: bool = False,
        pool: Annotated[int, Field(ge=1, le=64)] | None = None,
        hidden: Sequence[Width] = (256,),
        layer_norm: bool = False,
        min_max: bool = False,
    ) -> None:
        channels, rows, columns = image_shape(input_shape)
        layers: list[nn.Module] = []
        for filters in (math.ceil(width * usual) for usual in _CHANNELS):
            norm = [MapNorm([rows, columns, filters])] if layer_norm else []
            layers += [nn.Conv2d(channels, filters, 3, padding=1), *norm, nn.MaxPool2d(3, 2, 1)]
            layers += [Residual(filters, spectral_norm), Residual(filters, spectral_norm)]
            channels, rows, columns = filters, math.ceil(rows / 2), math.ceil(columns / 2)
        if pool is not None:
            layers.append(AdaptiveMaxPool(rows, columns, pool))
            rows = columns = pool
        dense = dense_layers(channels * rows * columns, hidden, layer_norm)
        super().__init__(*layers, nn.ReLU(), Flatten(), *([UnitRange()] if min_max else []), *dense)
        self.map_shape = None if hidden else (rows, columns, channels)
