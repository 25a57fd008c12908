"""Tells from the rewards of random play whether an env buys now and sells later."""

from collections.abc import Sequence

import numpy as np

_BLOCK, _LEAST_BLOCKS = 100, 30
STEPS_TO_TELL = _BLOCK * _LEAST_BLOCKS
_BALANCE = 2.0  # the most by which costs and gains may outweigh each other
# Of the spread that sums of independent rewards would have. Chance gives less in 1 survey of 100.
_STEADY = 0.7


def nearly_cancel(rewards: Sequence[float]) -> bool:
    """Whether there are costs and gains, about as much of each."""
    costs, gains = -np.minimum(rewards, 0).sum(), np.maximum(rewards, 0).sum()
    return bool(0 < max(costs, gains) < _BALANCE * min(costs, gains))


def costs_come_back(rewards: Sequence[float]) -> bool:
    """Whether gains make up for earlier costs. Mere noise cancels too, but its sum wanders."""
    blocks = len(rewards) // _BLOCK
    if blocks < _LEAST_BLOCKS or not nearly_cancel(rewards):
        return False
    sums = np.reshape(rewards[: blocks * _BLOCK], (blocks, _BLOCK)).sum(1)
    return bool(sums.std(ddof=1) < _STEADY * np.std(rewards) * _BLOCK**0.5)
