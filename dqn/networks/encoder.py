"""Turns raw stacked observations into the float tensors that a torso reads."""

import math

import numpy as np
import torch
from torch import Tensor, nn

from dqn.common.checks import checked
from dqn.common.errors import UserError
from dqn.envs.spaces import Field, Spaces

Shape = tuple[int, ...]
InputShape = Shape | dict[str, Shape]
Inputs = Tensor | dict[str, Tensor]

MAX_LABELS = 100_000
_WIDEST_BOUND = 1e6  # anything wider stands for "unbounded"


class Encoder(nn.Module):
    """Images become [B, C, H, W]; everything else is joined into one vector [B, D].

    The torso gets a tensor if there is just one of these, or else a dict of them.
    With `rescale`, the bounds of a Box bring its vectors into [−1, 1] and its images within ±1.
    """

    @checked
    def __init__(self, spaces: Spaces, rescale: bool = True) -> None:
        super().__init__()
        self.parts = nn.ModuleList(
            _part(field)(field, spaces.frame_stack, rescale) for field in spaces.fields
        )
        self._names = [field.name if field.is_image else "vector" for field in spaces.fields]
        shapes: dict[str, Shape] = {}
        for name, part in zip(self._names, self.parts, strict=True):
            assert isinstance(part.shape, tuple)
            shapes[name] = (shapes[name][0] + part.shape[0],) if name in shapes else part.shape
        self.shape: InputShape = shapes if len(shapes) > 1 else shapes[self._names[0]]

    def forward(self, stacks: tuple[Tensor, ...]) -> Inputs:
        """`stacks` holds each field as [B, stack, ...]."""
        inputs: dict[str, Tensor] = {}
        for name, part, stack in zip(self._names, self.parts, stacks, strict=True):
            encoded = part.forward(stack)
            inputs[name] = torch.cat([inputs[name], encoded], 1) if name in inputs else encoded
        return inputs if len(inputs) > 1 else inputs[self._names[0]]


class _Image(nn.Module):
    def __init__(self, field: Field, stack: int, rescale: bool) -> None:
        super().__init__()
        self.channels_last = field.channels_last
        if self.channels_last:
            height, width, channels = field.shape
        else:
            channels, height, width = (1, *field.shape)[-3:]
        self.shape = (stack * channels, height, width)
        bound = max(np.abs(field.low).max(), np.abs(field.high).max())
        self.scale = float(1 / bound) if rescale and 0 < bound <= _WIDEST_BOUND else 1.0

    def forward(self, frames: Tensor) -> Tensor:
        # Convolutions are fastest with the channels innermost, and bytes are the cheapest to move.
        if not self.channels_last:
            pixels = torch.stack(frames.reshape(-1, *self.shape).unbind(1), -1)
        elif frames.shape[1] > 1:
            pixels = torch.cat(frames.unbind(1), -1)
        else:
            pixels = frames.squeeze(1)
        if self.scale != 1:
            pixels = pixels.to(torch.float32, copy=True).mul_(self.scale)
        return pixels.float().permute(0, 3, 1, 2)


class _Vector(nn.Module):
    def __init__(self, field: Field, stack: int, rescale: bool) -> None:
        super().__init__()
        self.shape = (stack * math.prod(field.shape),)
        low, high = np.tile(field.low.ravel(), stack), np.tile(field.high.ravel(), stack)
        bounded = rescale & (low >= -_WIDEST_BOUND) & (high <= _WIDEST_BOUND) & (low < high)
        low, high = np.where(bounded, low, -1), np.where(bounded, high, 1)
        self.scale = nn.Buffer(torch.tensor(2 / (high - low)).float(), persistent=False)
        self.shift = nn.Buffer(torch.tensor((low + high) / (low - high)).float(), persistent=False)

    def forward(self, frames: Tensor) -> Tensor:
        return torch.addcmul(self.shift, frames.flatten(1).float(), self.scale)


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
        self.shape = (int(sizes.sum()),)
        self.low, self.high, self.offsets = (
            nn.Buffer(torch.tensor(values).long(), persistent=False)
            for values in (low, high, sizes.cumsum() - sizes - low)
        )

    def forward(self, frames: Tensor) -> Tensor:
        # The zeros that pad a stack need not be a label of the space.
        labels = frames.flatten(1).clamp(self.low, self.high)
        blank = torch.zeros(frames.shape[0], *self.shape, device=frames.device)
        return blank.scatter_(1, labels + self.offsets, 1.0)


def _part(field: Field) -> type[_Image | _Vector | _OneHot]:
    if field.categorical:
        return _OneHot
    return _Image if field.is_image else _Vector
