"""A residual torso that starts from patches, and so does little work at the image's full size."""

import math
from collections.abc import Sequence
from typing import Annotated

from pydantic import Field
from torch import Tensor, nn

from dqn.common.checks import CountOrZero, Width, checked
from dqn.common.errors import UserError
from dqn.networks.encoder import InputShape
from dqn.networks.torsos.plain import Flatten, MapNorm, dense_layers, image_shape
from dqn.networks.torsos.standardize import Standardize

_STAGES = ((32, 1), (64, 1))


class NormedResidual(nn.Module):
    """maps + two 3×3 convolutions of them, for maps of `shape` [H, W, C]."""

    def __init__(self, shape: list[int], layer_norm: bool) -> None:
        super().__init__()
        first, second = (nn.Conv2d(shape[2], shape[2], 3, padding=1) for _ in range(2))
        self.branch = nn.Sequential(*_activation(shape, layer_norm), first, nn.ReLU(), second)

    def forward(self, maps: Tensor) -> Tensor:
        return maps + self.branch(maps)


def _activation(shape: list[int], layer_norm: bool) -> list[nn.Module]:
    return [MapNorm(shape), nn.ReLU()] if layer_norm else [nn.ReLU()]


class PatchResNet(nn.Sequential):
    """Stages of a convolution, a pooling that halves the maps, and residual blocks.

    The first convolution reads 2 × 2 patches at each place, and moves by one patch. The others
    are 3×3.

    Args:
        input_shape: One image, [C, H, W].
        patch: The side of a patch, in pixels.
        stages: The channels of each stage, and its number of residual blocks.
        hidden: The widths of the dense layers.
        layer_norm: Whether stages, blocks and dense layers have layer norms.
        standardize: Whether the running mean image is taken out first.

    Attributes:
        map_shape: The [H, W, C] of its features, or None if dense layers follow the maps.
    """

    @checked
    def __init__(
        self,
        input_shape: InputShape,
        patch: Width = 4,
        stages: Annotated[Sequence[tuple[Width, CountOrZero]], Field(min_length=1)] = _STAGES,
        hidden: Sequence[Width] = (256,),
        layer_norm: bool = True,
        standardize: bool = False,
    ) -> None:
        channels, rows, columns = image_shape(input_shape)
        if min(rows, columns) < 2 * patch:
            raise UserError(f"an image of shape {input_shape} is too small for this torso.")
        layers: list[nn.Module] = [Standardize((channels, rows, columns))] if standardize else []
        if rows % patch or columns % patch:
            layers.append(nn.ZeroPad2d((0, -columns % patch, 0, -rows % patch)))
        rows, columns = math.ceil(rows / patch) - 1, math.ceil(columns / patch) - 1
        for stage, (filters, blocks) in enumerate(stages):
            if stage == 0:
                layers.append(nn.Conv2d(channels, filters, 2 * patch, patch))
            else:
                layers.append(nn.Conv2d(channels, filters, 3, padding=1))
            layers.append(nn.MaxPool2d(2, ceil_mode=True))
            channels, rows, columns = filters, math.ceil(rows / 2), math.ceil(columns / 2)
            layers += [NormedResidual([rows, columns, channels], layer_norm) for _ in range(blocks)]
            layers += _activation([rows, columns, channels], layer_norm)
        dense = dense_layers(channels * rows * columns, hidden, layer_norm)
        super().__init__(*layers, Flatten(), *dense)
        self.map_shape = None if hidden else (rows, columns, channels)
