"""The action masks that observations and a table's rows hold."""

import functools
import itertools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from dqn.common.errors import UserError
from dqn.data.names import MASK, NO, YES, Names, category, flag_names, plain
from dqn.data.rows import with_names
from dqn.envs.actions import Actions, FactoredActions
from dqn.envs.spaces import Spaces

_FLAGS = dict.fromkeys([*YES, "1"], True) | dict.fromkeys([*NO, "0"], False)


class RowMask(NamedTuple):
    """What the mask columns of one row say.

    Attributes:
        legal: A flag for each action, in the shape of the values. It is true with no column.
        whole: Whether every action has a column.
    """

    legal: np.ndarray
    whole: bool


def mask_of_row(actions: Actions, row: Any) -> RowMask | None:
    """The mask in a row that `observation_of` takes, if it has any `action_mask_` column."""
    named = with_names(row)
    if named is None or not (keys := _mask_keys(actions, tuple(named.keys()))):
        return None
    return _row_mask(actions, keys, [named[key] for key in keys.values()])


def masks_of_rows(actions: Actions, rows: Any, count: int) -> Iterator[RowMask | None]:
    """As `mask_of_row`, for each of the `count` rows in what `observations_of` takes."""
    named = with_names(rows)
    if named is None and isinstance(rows, list | tuple):
        return (mask_of_row(actions, row) for row in rows)
    if named is None or not (keys := _mask_keys(actions, tuple(named.keys()))):
        return itertools.repeat(None, count)
    columns = [named[key] for key in keys.values()]
    if any(np.shape(column) != (count,) for column in columns):
        raise UserError(f"each {MASK} column must have one flag for each row.")
    return (_row_mask(actions, keys, cells) for cells in zip(*columns, strict=True))


@functools.lru_cache(maxsize=16)
def _mask_keys(actions: Actions, keys: tuple[Any, ...]) -> dict[int, Any]:
    """The key among `keys` that holds the flag of each action that has one."""
    masks = [key for key in keys if plain(str(key)).startswith(MASK)]
    finder = Names([category(str(key).strip()[len(MASK) :]) for key in masks])
    places = map(finder.find, flag_names(actions) if masks else ())
    return {action: masks[at] for action, at in enumerate(places) if at is not None}


def _row_mask(actions: Actions, keys: dict[int, Any], cells: Sequence[Any]) -> RowMask:
    legal = np.ones(_flag_count(actions), bool)
    for (action, key), cell in zip(keys.items(), cells, strict=True):
        word = str(cell).strip().lower().removesuffix(".0")
        if word not in _FLAGS:
            raise UserError(f"{key} must be true or false, or 1 or 0, not '{cell}'.")
        legal[action] = _FLAGS[word]
    whole = len(keys) == len(legal)
    return RowMask(masks_of_options(actions, legal[None])[0] if actions.arrays else legal, whole)


def _flag_count(actions: Actions) -> int:
    discrete = (sum(array.sizes) for array in actions.arrays if not array.ordered)
    return sum(discrete) if actions.arrays else actions.count


def masks_of_options(actions: Actions, flags: np.ndarray) -> np.ndarray:
    """Masks [B, *options], from those of the discrete dimensions end to end, [B, flags]."""
    if isinstance(actions, FactoredActions):
        legal = actions.all_legal(len(flags))
        legal[:, actions.maskable] = flags
        return legal
    starts = np.cumsum((0, *actions.sizes[:-1]))
    places = (actions.choices(np.arange(actions.count)) + starts).T
    return functools.reduce(np.logical_and, (flags[:, at] for at in places))


def flags_to_write(actions: Actions, masks: np.ndarray) -> np.ndarray:
    """Masks [B, *options] as a file holds them, [B, flags]."""
    return masks[:, actions.maskable] if isinstance(actions, FactoredActions) else masks


def masks_of_observations(
    spaces: Spaces, frames: Sequence[np.ndarray], rows: np.ndarray
) -> np.ndarray:
    """Which of the A actions `observation["action_mask"]` allows on `rows` [B], as [B, A]."""
    parts = [frames[at][rows] for at in spaces.mask_fields]
    if len(parts) == 1 and not (spaces.actions.shape or spaces.actions.arrays):
        return np.asarray(parts[0] != 0).reshape(len(rows), spaces.actions.count)
    masks = parts[0] if len(parts) == 1 else zip(*parts, strict=True)
    legal = [spaces.actions.legal(mask) for mask in masks]
    return np.array(legal, bool).reshape(len(rows), *spaces.actions.options)
