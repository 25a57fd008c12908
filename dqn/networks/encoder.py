"""Turns raw stacked observations into the float tensors that a torso reads."""

import dataclasses
import functools
import math
import sys
from typing import Any, Literal, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from dqn.common.checks import checked
from dqn.common.errors import UserError
from dqn.envs.fields import Field, SetField
from dqn.envs.spaces import Spaces
from dqn.networks.boards import Planes, layout_of

Shape = tuple[int, ...]
InputShape = Shape | dict[str, Shape]
Inputs = Tensor | dict[str, Tensor]
Images = Literal["auto", "grids", "pictures", "none"]

_LEAST_FLOAT_SIDE = 24
_LEAST_PICTURE = 64 * 64  # cells, without a channel axis
MAX_LABELS = 100_000
_WIDEST_BOUND = 1e6  # anything wider stands for "unbounded"


class Input(NamedTuple):
    """One number of an encoder's vector: `scale` · an entry + `shift`, or the flag of a label.

    `key` holds the entry's field, its place there, the frame of the stack, and the label or None.
    """

    key: tuple[int, int, int, Any]
    scale: float = 1.0
    shift: float = 0.0


class Encoder(nn.Module):
    """Images become [B, C, H, W]; everything else is joined into one vector [B, D].

    A set of rows stays apart too, as [B, rows, numbers + 1], with a last column that is 1 in the
    rows that exist.

    The torso gets a tensor if there is just one of these, or else a dict of them.

    Args:
        spaces: The env's spaces.
        rescale: Uses the bounds of a Box to bring vectors into [−1, 1] and images within ±1.
        images: Which arrays are images. "grids" takes every Box of 2 or 3 axes and 8×8 or more.
            "auto" leaves out floats that look like a table, and adds stacks of colour images.
            "pictures" also leaves out an array of 2 axes that is smaller than 64×64, such as a map.
        boards: Under "auto", a small grid of flags, codes or floats becomes an image too. One
            that may be a table also joins the vector.

    Attributes:
        has_units: Whether there is anything to standardize. Flags would be blown up where rare.
        shape: That of one input, without the batch's axis.
        newest: If frames are stacked, where in the vector each entry's newest value is, [D].
    """

    @checked
    def __init__(
        self, spaces: Spaces, rescale: bool = True, images: Images = "auto", boards: bool = False
    ) -> None:
        super().__init__()
        fields = spaces.fields
        kinds = [
            (kind, at) for at, field in enumerate(fields) for kind in _parts(field, images, boards)
        ]
        if spaces.columns and fields[0].whole:
            kinds = [(_Numbered, 0)]
        if spaces.fills:
            kinds[0] = functools.partial(_WithBlanks, spaces.fills), 0
        self.parts = nn.ModuleList(
            kind(fields[at], spaces.frame_stack, rescale) for kind, at in kinds
        )
        self.has_units = any(kind is not _board or not fields[at].is_whole for kind, at in kinds)
        self._fields = [at for _, at in kinds]
        apart = (_Image, _Rows, _board)
        self._names = [fields[at].name if kind in apart else "vector" for kind, at in kinds]
        shapes: dict[str, Shape] = {}
        for name, part in zip(self._names, self.parts, strict=True):
            assert isinstance(part.shape, tuple)
            shapes[name] = (shapes[name][0] + part.shape[0],) if name in shapes else part.shape
        self.shape: InputShape = shapes if len(shapes) > 1 else shapes[self._names[0]]
        self.newest: Tensor | None = None
        if spaces.frame_stack > 1 and "vector" in shapes:
            parts: list[Any] = [x for x in self.parts if not isinstance(x, _Image | Planes)]
            places = torch.arange(shapes["vector"][0]).split([part.shape[0] for part in parts])
            stack = spaces.frame_stack
            self.newest = torch.cat([each.view(stack, -1)[-1].repeat(stack) for each in places])

    @property
    def is_vector(self) -> bool:
        return set(self._names) == {"vector"}

    def inputs(self) -> list[Input]:
        """What each number of the vector stands for, if there is no image."""
        parts: list[Any] = list(self.parts)
        return [each for at, part in enumerate(parts) for each in part.inputs(at)]

    def forward(self, stacks: tuple[Tensor, ...]) -> Inputs:
        """`stacks` holds each field as [B, stack, ...]."""
        inputs: dict[str, Tensor] = {}
        for name, part, at in zip(self._names, self.parts, self._fields, strict=True):
            encoded = part.forward(stacks[at])
            inputs[name] = torch.cat([inputs[name], encoded], 1) if name in inputs else encoded
        return inputs if len(inputs) > 1 else inputs[self._names[0]]


class _Image(nn.Module):
    def __init__(self, field: Field, stack: int, rescale: bool) -> None:
        super().__init__()
        self.stacked = len(field.shape) == 4  # by the env itself
        if self.stacked:
            stack, field = stack * field.shape[0], _first_frame(field)
        self.channels_last = field.channels_last
        if self.channels_last:
            height, width, channels = field.shape
        else:
            channels, height, width = (1, *field.shape)[-3:]
        self.shape = (stack * channels, height, width)
        bound = max(np.abs(field.low).max(), np.abs(field.high).max())
        self.scale = float(1 / bound) if rescale and 0 < bound <= _WIDEST_BOUND else 1.0

    def forward(self, frames: Tensor) -> Tensor:
        if self.stacked:
            frames = frames.flatten(1, 2)
        # Convolutions are fastest with the channels innermost, and bytes are the cheapest to move.
        if not self.channels_last:
            pixels = _channels_innermost(frames.reshape(-1, *self.shape))
        elif frames.shape[1] > 1:
            pixels = torch.cat(frames.unbind(1), -1)
        else:
            pixels = frames.squeeze(1)
        if self.scale != 1:
            pixels = pixels.to(torch.float32, copy=True).mul_(self.scale)
        return pixels.float().permute(0, 3, 1, 2)


def _channels_innermost(images: Tensor) -> Tensor:
    """[B, C, H, W] as [B, H, W, C]."""
    four_bytes = images.shape[1] == 4 and images.dtype == torch.uint8 and sys.byteorder == "little"
    if not (four_bytes and images.is_cpu) or torch.compiler.is_compiling():
        return torch.stack(images.unbind(1), -1)
    # A CPU interleaves bytes one by one, but adds whole vectors of integers.
    words = images[:, 3].view(torch.int8).int()  # signed, so that the sum cannot overflow
    for channel in (2, 1, 0):
        torch.add(images[:, channel].int(), words, alpha=256, out=words)
    return words.unsqueeze(-1).view(torch.uint8)


class _Vector(nn.Module):
    def __init__(self, field: Field, stack: int, rescale: bool) -> None:
        super().__init__()
        self.shape = (stack * math.prod(field.shape),)
        low, high = np.tile(field.low.ravel(), stack), np.tile(field.high.ravel(), stack)
        bounded = rescale & (low >= -_WIDEST_BOUND) & (high <= _WIDEST_BOUND) & (low < high)
        low, high = np.where(bounded, low, -1), np.where(bounded, high, 1)
        self.rescale, self.size = rescale, field.low.size
        self.scale = nn.Buffer(torch.tensor(2 / (high - low)).float(), persistent=False)
        self.shift = nn.Buffer(torch.tensor((low + high) / (low - high)).float(), persistent=False)

    def inputs(self, field: int) -> list[Input]:
        units = enumerate(zip(self.scale.tolist(), self.shift.tolist(), strict=True))
        return [Input((field, at % self.size, at // self.size, None), *unit) for at, unit in units]

    def forward(self, frames: Tensor) -> Tensor:
        features = frames.flatten(1).float()
        return torch.addcmul(self.shift, features, self.scale) if self.rescale else features


class _WithBlanks(_Vector):
    """A table's numbers. One that is missing becomes its column's fill, and sets a flag."""

    def __init__(self, fills: dict[int, float], field: Field, stack: int, rescale: bool) -> None:
        super().__init__(field, stack, rescale)
        self.shape = (stack * (self.size + len(fills)),)
        self.places = nn.Buffer(torch.tensor(list(fills)), persistent=False)
        values = [fills.get(at, 0.0) for at in range(self.size)]
        self.fills = nn.Buffer(torch.tensor(values), persistent=False)

    def inputs(self, field: int) -> list[Input]:
        numbers = super().inputs(field)
        frames, places = range(len(numbers) // self.size), self.places.tolist()
        flags = [Input((field, at, frame, "blank")) for frame in frames for at in places]
        return sorted(numbers + flags, key=lambda each: each.key[2])

    def forward(self, frames: Tensor) -> Tensor:
        blank = frames.isnan()
        numbers = super().forward(torch.where(blank, self.fills, frames)).view_as(frames)
        return torch.cat([numbers, blank.index_select(2, self.places).float()], 2).flatten(1)


class _Numbered(_Vector):
    """A table's lone whole number, which may be a label or a quantity, as itself and one-hot.

    A value between two whole ones is a blend of both, and one beyond the ends counts as the end.
    """

    def __init__(self, field: Field, stack: int, rescale: bool) -> None:
        super().__init__(field, stack, rescale)
        self.low, self.high = field.low.item(), field.high.item()
        self.values = nn.Buffer(torch.arange(self.low, self.high + 1), persistent=False)
        self.shape = (stack * (1 + len(self.values)),)

    def inputs(self, field: int) -> list[Input]:
        return [
            each
            for frame, number in enumerate(super().inputs(field))
            for each in (number, *(Input((field, 0, frame, v)) for v in self.values.tolist()))
        ]

    def forward(self, frames: Tensor) -> Tensor:
        hot = (1 - (frames.clamp(self.low, self.high) - self.values).abs()).relu()
        return torch.cat([super().forward(frames).unsqueeze(2), hot], 2).flatten(1)


class _OneHot(nn.Module):
    def __init__(self, field: Field, stack: int, rescale: bool) -> None:
        super().__init__()
        low, high = np.tile(field.low.ravel(), stack), np.tile(field.high.ravel(), stack)
        sizes = high - low + 1
        if sizes.sum() > MAX_LABELS:
            raise UserError(
                f"{field.name} has {sizes.sum():,.0f} values, and a network takes {MAX_LABELS:,} "
                "at most. Give its features as a Box, or use learner=tabular."
            )
        self.shape, self.size = (int(sizes.sum()),), field.low.size
        self.low, self.high, self.offsets = (
            nn.Buffer(torch.tensor(values).long(), persistent=False)
            for values in (low, high, sizes.cumsum() - sizes - low)
        )

    def inputs(self, field: int) -> list[Input]:
        return [
            Input((field, at % self.size, at // self.size, label))
            for at, (low, high) in enumerate(
                zip(self.low.tolist(), self.high.tolist(), strict=True)
            )
            for label in range(low, high + 1)
        ]

    def forward(self, frames: Tensor) -> Tensor:
        # The zeros that pad a stack need not be a label of the space.
        labels = frames.flatten(1).clamp(self.low, self.high)
        blank = torch.zeros(frames.shape[0], *self.shape, device=frames.device)
        return blank.scatter_(1, labels + self.offsets, 1.0)


class _Rows(nn.Module):
    def __init__(self, field: SetField, stack: int, rescale: bool) -> None:
        super().__init__()
        self.parts = nn.ModuleList(_part(part, "none")(part, 1, rescale) for part in field.row)
        self._sizes, self._labels = (
            [f.low.size for f in field.row],
            [f.categorical for f in field.row],
        )
        parts: list[Any] = list(self.parts)
        self.shape = (field.shape[0], sum(part.shape[0] for part in parts) + 1)

    def forward(self, frames: Tensor) -> Tensor:
        *columns, exists = frames.flatten(0, 2).split([*self._sizes, 1], 1)
        triples = zip(self.parts, columns, self._labels, strict=True)
        encoded = [part(x.long() if is_label else x) for part, x, is_label in triples]
        return torch.cat([*encoded, exists], 1).unflatten(0, (frames.shape[0], frames.shape[2]))


def _first_frame(field: Field) -> Field:
    return dataclasses.replace(field, low=field.low[0], high=field.high[0])


def _looks_like_an_image(field: Field) -> bool:
    if len(field.shape) == 4:
        field = _first_frame(field)
    if not field.is_image or field.whole or field.dtype != "float32":
        return field.is_image
    # Floats in rows and columns are more often a table, in which neighbours have other units.
    sides = field.shape[:2] if field.channels_last else field.shape[-2:]
    bounded = np.isfinite(field.high).all() and field.high.min() == field.high.max()
    return min(sides) >= _LEAST_FLOAT_SIDE and (len(field.shape) == 3 or bool(bounded))


def _board(field: Field, stack: int, rescale: bool) -> Planes:
    layout = layout_of(field)
    assert layout is not None
    return Planes(layout, stack)


def _parts(field: Field, images: Images, boards: bool) -> list[Any]:
    """What makes each of the inputs that `field` gives."""
    usual = _part(field, images)
    if not (boards and images == "auto") or usual is _Rows or not (layout := layout_of(field)):
        return [usual]
    if not layout.may_be_table:
        return [_board]
    return [usual] if usual is _Image else [_board, _Vector]


def _part(field: Field, images: Images) -> Any:
    if isinstance(field, SetField):
        return _Rows
    if field.categorical:
        return _OneHot
    if images == "pictures" and len(field.shape) == 2 and math.prod(field.shape) < _LEAST_PICTURE:
        return _Vector
    is_image = field.is_image if images == "grids" else _looks_like_an_image(field)
    return _Image if is_image and images != "none" else _Vector
