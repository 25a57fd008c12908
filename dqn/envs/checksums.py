"""Sixteen bits for what each env shows in a tick, so that a playback notices where it strays."""

import functools

import numpy as np

from dqn.envs.backend import Step

_ODD = np.uint64(0x9E3779B97F4A7C15)


def checksums(step: Step) -> np.ndarray:
    """A polynomial hash of each env's reward and observation, as uint16 [envs]."""
    total = step.reward.astype(np.float64).view(np.uint64)
    for frames in step.obs:
        words = np.ascontiguousarray(frames).reshape(len(total), -1).view(np.uint8)
        if not words.shape[1] % 8:
            words = words.view(np.uint64)
        total += words.dot(_powers(words.shape[1]))
        total *= _ODD
    return (total >> 48).astype(np.uint16)


@functools.lru_cache(maxsize=64)
def _powers(count: int) -> np.ndarray:
    return np.full(count, _ODD).cumprod()
