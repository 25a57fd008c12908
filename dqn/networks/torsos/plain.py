"""Torsos turn encoded observations into features [B, F]. Any `nn.Module` that does so will do."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from dqn.common.checks import Width, checked
from dqn.common.errors import UserError
from dqn.networks.encoder import Inputs, InputShape, Shape
from dqn.networks.torsos.standardize import Standardize

Convolutions = Sequence[tuple[Width, Width, Width]]  # channels, kernel, stride

NATURE = ((32, 8, 4), (64, 4, 2), (64, 3, 1))
_SMALL = ((16, 3, 1),)
# Each layer's filters and stride.
_ON_BOARDS, _ON_FEW_CELLS = ((16, 1), (16, 1), (32, 2)), ((32, 1), (32, 1), (32, 1))
_FEW_CELLS, _LONGEST_UNSTRIDED = 36, 12
_SMALLEST_FOR_NATURE = 36


class Flatten(nn.Module):
    """All inputs as one vector. As a torso, it leaves the head linear in the observation."""

    def forward(self, inputs: Inputs) -> Tensor:
        if isinstance(inputs, dict):
            return torch.cat([self.forward(part) for part in inputs.values()], 1)
        if inputs.ndim == 2:
            return inputs
        # Images have their channels innermost, so this order needs no copy.
        return (inputs.permute(0, 2, 3, 1) if inputs.ndim == 4 else inputs).flatten(1)


class MapNorm(nn.LayerNorm):
    """Layer norm over [H, W, C]. `nn.GroupNorm` fails under vmap when channels are innermost."""

    def forward(self, input: Tensor) -> Tensor:
        return super().forward(input.permute(0, 2, 3, 1)).permute(0, 3, 1, 2)


def unit_range(features: Tensor) -> Tensor:
    """Each row of `features` [B, F], moved and scaled to run from 0 to 1."""
    low, high = features.amin(1, keepdim=True), features.amax(1, keepdim=True)
    return (features - low) / (high - low + 1e-5)


class UnitRange(nn.Module):
    def forward(self, features: Tensor) -> Tensor:
        return unit_range(features)


def dense_layers(features: int, hidden: Sequence[int], layer_norm: bool) -> list[nn.Module]:
    layers: list[nn.Module] = []
    for width in hidden:
        norm = [nn.LayerNorm(width)] if layer_norm else []
        layers += [nn.Linear(features, width), *norm, nn.ReLU()]
        features = width
    return layers


def image_shape(input_shape: InputShape) -> Shape:
    """`input_shape`, once it is known to be one image."""
    if isinstance(input_shape, dict) or len(input_shape) != 3:
        raise UserError(
            f"this torso needs one image, but the observation has shape {input_shape}. "
            "Use torso=auto or torso=mlp."
        )
    return input_shape


class MLP(nn.Sequential):
    @checked
    def __init__(
        self,
        input_shape: InputShape,
        hidden: Sequence[Width] = (128, 128),
        layer_norm: bool = False,
    ) -> None:
        shapes = input_shape.values() if isinstance(input_shape, dict) else [input_shape]
        super().__init__(Flatten(), *dense_layers(sum(map(math.prod, shapes)), hidden, layer_norm))


def _padding(side: int, kernel: int, stride: int) -> int:
    """The least, on both ends, with which the last window reaches the last pixel."""
    return next(pad for pad in range(stride) if (side + 2 * pad - kernel) % stride <= pad)


def _same_padding(side: int, kernel: int, stride: int) -> int:
    """The total, over both ends, with which there are ⌈side / stride⌉ windows."""
    return max(0, kernel - (side % stride or stride))


class ConvNet(nn.Sequential):
    """Convolutions, then dense layers. The defaults are the Nature DQN's.

    Where a stride does not fit an image, its last rows and columns are never seen. `pad_to_fit`
    adds as little padding as brings them in. `pad_same` instead pads as TensorFlow's and Flax's
    "same" does, so that only the strides shrink the image. `min_max` scales each sample's last
    maps to run from 0 to 1.

    Attributes:
        map_shape: The [H, W, C] of its features, or None if dense layers follow the maps.
    """

    @checked
    def __init__(
        self,
        input_shape: InputShape,
        convolutions: Convolutions = NATURE,
        hidden: Sequence[Width] = (512,),
        layer_norm: bool = False,
        standardize: bool = False,
        pad_to_fit: bool = False,
        pad_same: bool = False,
        min_max: bool = False,
    ) -> None:
        channels, height, width = image_shape(input_shape)
        layers: list[nn.Module] = [Standardize((channels, height, width))] if standardize else []
        for filters, kernel, stride in convolutions:
            if pad_same:
                rows, columns = (_same_padding(side, kernel, stride) for side in (height, width))
                # An odd pixel goes below and to the right, which a convolution cannot do itself.
                if rows % 2 or columns % 2:
                    layers.append(nn.ZeroPad2d((0, columns % 2, 0, rows % 2)))
                height, width = height + rows % 2, width + columns % 2
                pads = [rows // 2, columns // 2]
            elif min(height, width) < kernel:
                raise UserError(f"an image of shape {input_shape} is too small for this torso.")
            else:
                pads = [_padding(side, kernel, stride) * pad_to_fit for side in (height, width)]
            height = (height + 2 * pads[0] - kernel) // stride + 1
            width = (width + 2 * pads[1] - kernel) // stride + 1
            convolution = nn.Conv2d(channels, filters, kernel, stride, (pads[0], pads[1]))
            # In place on the norm's permuted view, the ReLU would cost a copy in the backward pass.
            norm = [MapNorm([height, width, filters])] if layer_norm else []
            layers += [convolution, *norm, nn.ReLU(not layer_norm)]
            channels = filters
        dense = dense_layers(channels * height * width, hidden, layer_norm)
        super().__init__(*layers, Flatten(), *([UnitRange()] if min_max else []), *dense)
        self.map_shape = None if hidden else (height, width, channels)


class BoardNet(nn.Sequential):
    """Three 3×3 convolutions and dense layers, for a board or a small picture.

    Padding keeps the cells at the edge. A larger board gets strides, and a smaller one more
    channels, so that all cost about the same.
    """

    @checked
    def __init__(
        self, input_shape: InputShape, hidden: Sequence[Width] = (128,), layer_norm: bool = True
    ) -> None:
        channels, height, width = image_shape(input_shape)
        layers: list[nn.Module] = []
        for filters, usual in _ON_FEW_CELLS if height * width <= _FEW_CELLS else _ON_BOARDS:
            stride = 2 if max(height, width) > _LONGEST_UNSTRIDED else usual
            layers += [nn.Conv2d(channels, filters, 3, stride, 1), nn.ReLU(True)]
            channels, height, width = filters, math.ceil(height / stride), math.ceil(width / stride)
        dense = dense_layers(channels * height * width, hidden, layer_norm)
        super().__init__(*layers, Flatten(), *dense)


class Combined(nn.Module):
    """A convolutional net for each image; their features and the vector then share an MLP."""

    def __init__(
        self,
        input_shape: dict[str, Shape],
        hidden: Sequence[int],
        layer_norm: bool,
        standardize: bool,
        pad_to_fit: bool,
        boards: bool,
    ) -> None:
        super().__init__()
        self.names = list(input_shape)
        self.branches = nn.ModuleList(
            auto(shape, hidden[:1], layer_norm, standardize, pad_to_fit, boards=boards)
            for shape in input_shape.values()
        )
        self.shared = MLP((hidden[0] * len(input_shape),), hidden[-1:], layer_norm)

    def forward(self, inputs: dict[str, Tensor]) -> Tensor:
        pairs = zip(self.names, self.branches, strict=True)
        return self.shared(torch.cat([branch(inputs[name]) for name, branch in pairs], 1))


@checked
def auto(
    input_shape: InputShape,
    hidden: Sequence[Width] | None = None,
    layer_norm: bool = False,
    standardize: bool = False,
    pad_to_fit: bool = False,
    before_memory: bool = False,
    vector_hidden: Sequence[Width] = (128, 128),
    boards: bool = False,
) -> nn.Module:
    """An MLP for a vector, and the Nature CNN for an image.

    A small image gets a `BoardNet` with `boards`, and else one convolution.

    Without `hidden`, the MLP has the layers `vector_hidden`. But `before_memory`, it has one small
    layer: a cell learns far more slowly behind a deep one.
    """
    if isinstance(input_shape, dict):
        return Combined(input_shape, hidden or (128,), layer_norm, standardize, pad_to_fit, boards)
    if len(input_shape) == 1:
        layers = (64,) if before_memory else vector_hidden
        return MLP(input_shape, layers if hidden is None else hidden, layer_norm)
    large = min(input_shape[1:]) >= _SMALLEST_FOR_NATURE
    convolutions, usual = (NATURE, (512,)) if large else (_SMALL, (128,))
    hidden = usual if hidden is None else hidden
    if boards and not (large or standardize):
        return BoardNet(input_shape, hidden, layer_norm)
    return ConvNet(input_shape, convolutions, hidden, layer_norm, standardize, pad_to_fit)
