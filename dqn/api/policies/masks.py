"""Which actions a policy may take, where that is more than reading one mask."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from dqn.common.errors import UserError
from dqn.data.names import MASK, flag_names, listed
from dqn.envs import Spaces

# In the place of an action mask, it allows every action.
ALL = "all"


def is_all(mask: Any) -> bool:
    """Whether `mask` is the word that allows every action. Any other word is refused."""
    if isinstance(mask, str) and mask != ALL:
        raise UserError(f'an action mask is flags or "{ALL}", not {mask!r:.80}.')
    return isinstance(mask, str)


def require_flags(mask: Any) -> None:
    """NaN, or a list of the legal actions' numbers, would otherwise be read as flags."""
    if not (mask is None or _holds_flags(mask)):
        raise UserError(f"an action mask holds True or False for each action, not {mask!r:.80}.")


def _holds_flags(mask: Any) -> bool:
    if isinstance(mask, dict):
        return all(map(_holds_flags, mask.values()))
    if isinstance(mask, list | tuple) and not all(map(np.isscalar, mask)):
        return all(map(_holds_flags, mask))
    flags = np.asarray(mask)
    # None stands in the place of a `Box`.
    return mask is None or flags.dtype == bool or bool((flags == flags.astype(bool)).all())


def are_plain_flags(spaces: Spaces, masks: Any) -> bool:
    """Whether `masks` are a batch's legal actions [B, A] as they stand, and none is empty."""
    if spaces.columns or spaces.mask_in_observation or spaces.actions.index_shape:
        return False
    is_array = isinstance(masks, np.ndarray) and masks.dtype == bool and masks.ndim == 2
    return bool(is_array and masks.shape[1:] == spaces.actions.sizes and masks.any(1).all())


def candidates_on_offer(
    spaces: Spaces, observations: Sequence[Any], arrays: Sequence[np.ndarray], masks: Sequence[Any]
) -> np.ndarray:
    """Flags [B, rows] of the candidates that are on offer. Padding in `arrays` is blanked."""
    field, frames = spaces.fields[spaces.candidates or 0], arrays[spaces.candidates or 0]
    frames = frames.reshape(len(frames), *frames.shape[-2:])
    actions = replace(spaces.actions, sizes=frames.shape[1:2])
    legal = actions.all_legal(len(frames))
    for flags, rows, observation, given in zip(legal, frames, observations, masks, strict=True):
        if is_all(given):
            continue
        require_flags(given)
        inside = observation.get("action_mask") if isinstance(observation, dict) else None
        at_hand = [mask for mask in (given, inside) if mask is not None]
        if spaces.masked and not at_hand:
            raise UserError(no_mask(spaces))
        for mask in at_hand:
            flags &= actions.legal(mask)
            if len(mask) < (count := np.count_nonzero(rows[:, -1])):
                raise UserError(f"there are {count} candidates, but {len(mask)} flags in the mask.")
    spaces.match_candidates(frames, legal)
    if not legal.any(1).all():
        raise UserError("no candidate is on offer.")
    if problem := field.check(frames):
        raise UserError(f"{problem}.")
    return legal


def no_mask(spaces: Spaces) -> str:
    mend = 'Pass the env\'s, such as info["action_mask"] or env.action_masks()'
    if spaces.columns:
        columns = listed(MASK + name for name in flag_names(spaces.actions))
        mend = f"Give the row with its columns {columns}, or pass a flag for each of those"
    return (
        "this agent was trained with action masks, and has been given none, so it could choose "
        f'an illegal action. {mend}, as the second argument. To allow every action, pass "{ALL}".'
    )
