"""The action masks that observations hold."""

from collections.abc import Sequence

import numpy as np

from dqn.envs.spaces import Spaces


def masks_of_observations(
    spaces: Spaces, frames: Sequence[np.ndarray], rows: np.ndarray
) -> np.ndarray:
    """Which of the A actions `observation["action_mask"]` allows on `rows` [B], as [B, A]."""
    parts = [frames[at][rows] for at in spaces.mask_fields]
    if len(parts) == 1 and not spaces.actions.shape:
        return np.asarray(parts[0] != 0).reshape(len(rows), spaces.actions.count)
    masks = parts[0] if len(parts) == 1 else zip(*parts, strict=True)
    legal = [spaces.actions.legal(mask) for mask in masks]
    return np.array(legal, bool).reshape(len(rows), spaces.actions.count)
