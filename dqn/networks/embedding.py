"""How the networks that judge a policy read a log, whose columns may have thousands of labels.

One-hot, each such label would cost a column of every batch. So each gets a few learnt numbers.
"""

import dataclasses
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from dqn.envs import Spaces
from dqn.envs.fields import Field
from dqn.networks.encoder import Encoder, Inputs, InputShape
from dqn.networks.input_scale import InputScale

MOST_ONE_HOT = 500  # labels of a column
_SIZE = 16  # of an embedding


class Preparation(NamedTuple):
    """`scale(encoder(stacks))` is a torso's input, of `shape`. Only `scale` learns."""

    encoder: Encoder
    scale: nn.Module
    shape: InputShape


def preparation(spaces: Spaces) -> Preparation:
    plain = Encoder(spaces, rescale=False)
    if not (plain.is_vector and any(_is_wide(field).any() for field in spaces.fields)):
        return Preparation(plain, InputScale(plain.shape, plain.newest), plain.shape)
    encoder = _LabelsApart(spaces)
    shape = (encoder.numbers + _SIZE * len(encoder.low),)
    return Preparation(encoder, _Embedded(encoder), shape)


def _is_wide(field: Field) -> np.ndarray:
    """Which of its entries have too many labels."""
    if not field.categorical:
        return np.zeros(field.shape, bool)
    return np.asarray(field.high - field.low >= MOST_ONE_HOT)


class _LabelsApart(Encoder):
    """Its vector has `numbers` as usual, and then the place of each wide label among `labels`."""

    def __init__(self, spaces: Spaces) -> None:
        # As a column of one label, a wide one tells the usual encoding nothing.
        narrow = tuple(
            dataclasses.replace(field, high=np.where(_is_wide(field), field.low, field.high))
            for field in spaces.fields
        )
        super().__init__(dataclasses.replace(spaces, fields=narrow), rescale=False)
        entries = [(field.low, field.high, _is_wide(field)) for field in spaces.fields]
        low, high, wide = (
            torch.tensor(np.concatenate([np.tile(x.ravel(), spaces.frame_stack) for x in arrays]))
            for arrays in zip(*entries, strict=True)
        )
        low, high = low[wide].long(), high[wide].long()
        sizes = high - low + 1
        self.places, self.low, self.high, self.offsets = (
            nn.Buffer(values, persistent=False)
            for values in (wide.nonzero()[:, 0], low, high, sizes.cumsum(0) - sizes - low)
        )
        assert isinstance(self.shape, tuple)
        self.numbers: int = self.shape[0]
        self.labels, self.shape = int(sizes.sum()), (self.numbers + len(sizes),)

    def forward(self, stacks: tuple[Tensor, ...]) -> Inputs:
        numbers = super().forward(stacks)
        assert isinstance(numbers, Tensor)
        entries = torch.cat([stack.flatten(1).long() for stack in stacks], 1)
        labels = entries.index_select(1, self.places).clamp(self.low, self.high) + self.offsets
        return torch.cat([numbers, labels.float()], 1)


class _Embedded(nn.Module):
    def __init__(self, encoder: _LabelsApart) -> None:
        super().__init__()
        self._numbers = encoder.numbers
        self.scale = InputScale((encoder.numbers,), encoder.newest)
        # At 0, a label that is never seen counts as an average one.
        self.table = nn.Parameter(torch.zeros(encoder.labels, _SIZE))

    def forward(self, inputs: Tensor) -> Tensor:
        numbers, labels = inputs[:, : self._numbers], inputs[:, self._numbers :].long()
        embedded = nn.functional.embedding(labels, self.table).flatten(1)
        return torch.cat([self.scale(numbers), embedded], 1)
