"""Tells from the rewards of random play whether an env buys now and sells later."""

from collections.abc import Sequence

import numpy as np

_BLOCK, _LEAST_BLOCKS = 100, 30
STEPS_TO_TELL = _BLOCK * _LEAST_BLOCKS
_BALANCE = 2.0  # the most by which costs and gains may outweigh each other
# Of the spread that sums of independent rewards would have. Chance gives less in 1 survey of 100.
_STEADY = 0.7
# Progress towards a goal also cancels its own costs, but is ahead about as often as it is behind.
_SHARE_IN_DEBT = 0.8


def may_be_trade(episodes: Sequence[Sequence[float]]) -> bool:
    """Whether the rewards of `episodes` have costs and gains, about as much of each."""
    rewards = np.concatenate(episodes)
    costs, gains = -rewards.clip(max=0).sum(), rewards.clip(min=0).sum()
    return bool(0 < max(costs, gains) < _BALANCE * min(costs, gains))


def is_trade(episodes: Sequence[Sequence[float]]) -> bool:
    """Whether costs come first, and gains make up for them. The sum of mere noise wanders."""
    rewards, totals = np.concatenate(episodes), np.concatenate([*map(np.cumsum, episodes)])
    sums = rewards[: len(rewards) // _BLOCK * _BLOCK].reshape(-1, _BLOCK).sum(1)
    is_steady = sums.std(ddof=1) < _STEADY * rewards.std() * _BLOCK**0.5
    return bool(may_be_trade(episodes) and is_steady and np.mean(totals <= 0) > _SHARE_IN_DEBT)
