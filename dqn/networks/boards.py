"""Boards: small grids of cells, such as those of Snake or 2048, read as planes."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from dqn.envs.fields import Field

_LEAST_SIDE = 4
_LEAST_FLOAT_SIDE = 6  # A smaller array of floats is nearly always a table.
_MOST_SIDE = 35  # A larger one is a picture.
_MOST_CODES = 32


class BoardLayout(NamedTuple):
    """How an array is a board.

    Attributes:
        shape: [channels, height, width].
        channels_last: Whether the array is [height, width, channels].
        codes: The whole numbers that a cell can hold, if each is to have a plane of its own.
        may_be_table: Whether it could as well hold unrelated numbers, each in its own units.
    """

    shape: tuple[int, int, int]
    channels_last: bool
    codes: range | None
    may_be_table: bool


def layout_of(field: Field) -> BoardLayout | None:
    """That of `field`, if its shape and bounds are those of a board."""
    if len(field.shape) not in (2, 3):
        return None
    first, middle, last = (1, *field.shape)[-3:]
    # The two sides of a board are mostly equal.
    is_square = len(field.shape) == 3 and (first == middle) != (middle == last)
    channels_last = first == middle if is_square else field.channels_last
    shape = (last, first, middle) if channels_last else (first, middle, last)
    low, high = field.low.min(), field.high.max()
    is_whole = field.is_whole
    if min(shape[1:]) < (_LEAST_SIDE if is_whole else _LEAST_FLOAT_SIDE):
        return None
    # The cells of a plane mean the same, and the columns of a table have bounds of their own.
    ends = (np.moveaxis(end, -1, 0) if channels_last else end for end in (field.low, field.high))
    planes = (end.reshape(shape[0], -1) for end in ends)
    if max(shape[1:]) > _MOST_SIDE or any((end != end[:, :1]).any() for end in planes):
        return None
    has_codes = high - low < _MOST_CODES and low % 1 == high % 1 == 0
    if is_whole and not has_codes:
        return None
    if not is_whole and len(field.shape) == 2 and not np.isfinite(high - low):
        return None
    is_grid = has_codes and high - low > 1 and (is_whole or shape[0] == 1)
    codes = range(int(low), int(high) + 1) if is_grid else None
    is_plain = is_whole or (len(field.shape) == 3 and high - low < _MOST_CODES)
    return BoardLayout(shape, channels_last, codes, may_be_table=not is_plain)


class Planes(nn.Module):
    """A board's frames [B, stack, ...] as [B, C, H, W].

    A number between two codes is a blend of both, and one beyond the ends counts as the end.
    """

    def __init__(self, layout: BoardLayout, stack: int) -> None:
        super().__init__()
        self.layout, (channels, *sides) = layout, layout.shape
        self.shape = (stack * channels * len(layout.codes or [0]), *sides)
        self.codes = nn.Buffer(torch.tensor(layout.codes or []).float(), persistent=False)

    def forward(self, frames: Tensor) -> Tensor:
        # Convolutions are fastest with the channels innermost.
        if self.layout.channels_last:
            cells = frames.permute(0, 2, 3, 1, 4).flatten(3).float()
        else:
            cells = frames.flatten(1, -3).permute(0, 2, 3, 1).float().contiguous()
        if codes := self.layout.codes:
            cells = cells.clamp(codes[0], codes[-1]).unsqueeze(4)
            cells = (1 - (cells - self.codes).abs()).relu().flatten(3)
        return cells.permute(0, 3, 1, 2)
