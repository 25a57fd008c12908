"""Settles which rows of an observation are candidates, and how much room each set needs."""

import dataclasses
from collections.abc import Iterator
from typing import Any, Literal

import gymnasium
import numpy as np
from gymnasium import spaces

from dqn.common.errors import UserError
from dqn.envs.backend import Step
from dqn.envs.fields import MAX_ROWS, SetField, Sets
from dqn.envs.nesting import Path, leaves_of
from dqn.envs.spaces import Spaces
from dqn.envs.stepping.serial import Handling

NO_SETS = Sets(None, 0, 0)
_LEAST_ROOM = 64
_KEY = "candidates"


class RowSearch:
    """Watches a trial. The arguments after `env` are the keys of `GymEnv`.

    With `or_more`, sets get the room that the trial finds, if that is more than `max_rows`.

    Attributes:
        declared: How to read the env in that trial.
    """

    def __init__(
        self,
        env: gymnasium.Env[Any, Any],
        candidates: bool | str = "auto",
        max_rows: int | Literal["auto"] = "auto",
        action_mask: bool = False,
        or_more: bool = False,
    ) -> None:
        space, self._actions = env.observation_space, env.action_space
        self._max_rows, self._or_more = max_rows, or_more
        leaves = dict(leaves_of(space))
        self._sequences = {at for at, leaf in leaves.items() if isinstance(leaf, spaces.Sequence)}
        path = candidates_in(space, self._actions, candidates)
        self._may_be_whole = candidates == "auto" and isinstance(self._actions, spaces.Discrete)
        self._may_be_whole &= isinstance(space, spaces.Sequence)
        self._most, self._forbids = (
            0,
            action_mask or (path is not None and path not in self._sequences),
        )
        self.declared = self._sets(path, MAX_ROWS)

    def watching(self, steps: Iterator[Step], seen: Spaces) -> Iterator[Step]:
        for step in steps:
            for field, frames in zip(seen.fields, step.obs, strict=True):
                if isinstance(field, SetField):
                    self._note(field, frames[0, :, -1] != 0, step)
            yield step

    def _note(self, field: SetField, exists: np.ndarray, step: Step) -> None:
        if not field.candidates:
            self._most = max(self._most, int(exists.sum()))
        if step.mask is not None and not step.ended[0]:
            same = np.array_equal(np.flatnonzero(step.mask[0]), np.flatnonzero(exists))
            self._may_be_whole &= same
            self._forbids |= field.candidates and not same

    def settled(self, handling: Handling, gives_masks: bool) -> Handling:
        """A lone `Sequence` holds candidates if the env's masks always flag just its rows."""
        path = () if self._may_be_whole and gives_masks else self.declared.candidates
        room = min(max(2 * self._most, _LEAST_ROOM), MAX_ROWS)
        sets = self._sets(path, room)
        return dataclasses.replace(handling, sets=sets, masks_forbid=path is None or self._forbids)

    def _sets(self, candidates: Path | None, room: int) -> Sets:
        given, most_candidates = 0 if self._max_rows == "auto" else self._max_rows, 0
        if candidates is not None:
            assert isinstance(self._actions, spaces.Discrete)
            most_candidates = max(int(self._actions.n), given * (candidates in self._sequences))
        room = max(given, room) if self._or_more else given or room
        return Sets(candidates, most_candidates, room * bool(self._sequences - {candidates}))


def candidates_in(space: spaces.Space[Any], actions: Any, key: bool | str) -> Path | None:
    """Where in an observation of `space` the candidates are, given `env.candidates`."""
    if key is False:
        return None
    leaves = dict(leaves_of(space))
    path: Path = () if key is True else tuple((_KEY if key == "auto" else key).split("."))
    leaf, count = leaves.get(path), actions.n if isinstance(actions, spaces.Discrete) else None
    is_padded = isinstance(leaf, spaces.Box) and len(leaf.shape) > 1 and leaf.shape[0] == count
    if count and (is_padded or isinstance(leaf, spaces.Sequence)):
        return path
    if key == "auto" and not isinstance(leaf, spaces.Sequence):
        return None
    name = ".".join(map(str, ("observation", *path)))
    if not count:
        raise UserError(
            f"{name} holds candidates, so the action is a row's index and its space must be "
            "Discrete(the most rows). If they are no candidates, set env.candidates=false."
        )
    raise UserError(
        f"env.candidates={key}, so {name} must be a Sequence, or a Box with a row for each of the "
        f"{count} actions. It is {leaf or 'neither'}."
    )


def refuse_a_stack(sets: Sets, frame_stack: int) -> None:
    if sets != NO_SETS and frame_stack > 1:
        raise UserError(
            "env.frame_stack has no meaning for rows that change from step to step. To "
            "remember earlier steps, use memory=gru."
        )


def key_of(candidates: Path | None) -> bool | str:
    """The value of `env.candidates` that names these."""
    return ".".join(map(str, candidates)) if candidates else candidates is not None


def key_for(agent: Spaces) -> bool | str:
    """The value of `env.candidates` that an `agent` was trained with."""
    return key_of(None if agent.candidates is None else agent.fields[agent.candidates].path)


def notes_on(sets: Sets) -> list[str]:
    notes = []
    if sets.candidates is not None:
        name = ".".join(map(str, ("observation", *sets.candidates)))
        notes.append(
            f"Each action is a row of {name}, of which there may be {sets.most_candidates:,}."
        )
    if sets.most_rows:
        notes.append(
            f"Each set of rows is pooled, and has room for {sets.most_rows:,} (env.max_rows)."
        )
    return notes
