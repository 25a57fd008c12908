"""Logged episodes in memory, laid out as the replay ring lays out its rows."""

import hashlib
import json
import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from dqn.common.errors import UserError
from dqn.common.hardware import free_host_memory, in_units
from dqn.data.names import PASSED, listed
from dqn.envs.dimensions import dimensions_of
from dqn.envs.spaces import Spaces

_SPARE_BYTES = 24
_SHOWN_ACTIONS = 12
_SHOWN_FEATURES = 24


class LoggedEpisode(NamedTuple):
    """An episode of N steps, which has N + 1 observations.

    Attributes:
        frames: An array [N + 1, ...] for each field of the spaces.
        actions: The index of each action taken, [N].
        rewards: What each action earned, [N].
        terminated: Whether it reached a real end. If not, it was cut short.
        masks: Which of the A actions were legal on each observation, [N + 1, A].
        truncated: Whether it was cut short. This adds something only if it also terminated.
        passed: In a game of two players, whether each move passed the turn to the other, [N].
        chances: The probability with which each action was taken, [N], if that is known.
    """

    frames: Sequence[np.ndarray]
    actions: np.ndarray
    rewards: np.ndarray
    terminated: bool
    masks: np.ndarray | None = None
    truncated: bool = False
    passed: np.ndarray | None = None
    chances: np.ndarray | None = None

    @property
    def flags(self) -> np.ndarray:
        """Whether each step terminated, and whether it was truncated, [2, N]."""
        flags = np.zeros((2, len(self.actions)), bool)
        flags[:, -1] = self.terminated, self.truncated or not self.terminated
        return flags


@dataclass(frozen=True, eq=False)
class Log:
    """Episodes laid end to end, with one of the R rows for each observation.

    Every row but an episode's last starts a transition, which ends on the row after it. With
    factored actions of D dimensions, an action is [D] and a mask is [D, A].

    Attributes:
        spaces: What the observations and actions are.
        frames: An array [R, ...] for each field, of the field's dtype.
        action: The index of the action taken on the row, int64 [R]. On a last row, it repeats
            the one before, unless the data has one.
        reward: What came on arriving at the row, float32 [R]. It is 0 on a first row.
        terminal: Nothing is bootstrapped from here, bool [R].
        last: The episode ends here, bool [R].
        first: The episode starts here, bool [R].
        mask: Which of the A actions are legal, bool [R, A], or None.
        returns: Each episode's total reward as it was logged, float64 [episodes].
        notes: Sentences for the lines that open a run, on anything that is not learnt from.
        whole: Whether the episodes are real ones. If not, the data is loose transitions, a first
            row need not be where anything started, and `returns` mean nothing.
        held_out: The rows whose steps a run must not learn from, bool [R], or None.
        passed: In a game of two players, whether the turn passed on the way to the row, bool [R].
            A row is the view of the player who is to move, and a reward is that of the mover.
        probability: The chance with which the row's action was chosen, float32 [R], or None.
        ending_chance: The chance that the row's step terminates, float32 [R], or None.
    """

    spaces: Spaces
    frames: tuple[np.ndarray, ...]
    action: np.ndarray
    reward: np.ndarray
    terminal: np.ndarray
    last: np.ndarray
    first: np.ndarray
    mask: np.ndarray | None
    returns: np.ndarray
    notes: tuple[str, ...] = ()
    whole: bool = True
    held_out: np.ndarray | None = None
    passed: np.ndarray | None = None
    probability: np.ndarray | None = None
    ending_chance: np.ndarray | None = None

    @classmethod
    def blank(cls, spaces: Spaces, lengths: np.ndarray, terminated: np.ndarray) -> "Log":
        """A log of zeros for a reader to fill, for episodes with `lengths` transitions."""
        ends = np.cumsum(lengths + 1)
        ends -= 1
        rows = int(ends[-1]) + 1
        terminal, last, first = (np.zeros(rows, bool) for _ in range(3))
        terminal[ends], last[ends], first[ends - lengths] = terminated, True, True
        frames = tuple(np.zeros((rows, *field.shape), field.dtype) for field in spaces.fields)
        action = np.zeros((rows, *spaces.actions.index_shape), np.int64)
        reward, mask = np.zeros(rows, np.float32), spaces.blank_masks(rows)
        columns = action, reward, terminal, last, first, mask, np.zeros(len(ends))
        return cls(
            spaces, frames, *columns, passed=np.zeros(rows, bool) if spaces.two_player else None
        )

    def put(self, index: int, episode: LoggedEpisode) -> None:
        """Fill in one episode of a `blank` log."""
        start, steps = self.starts[index], len(episode.actions)
        rows = slice(start, start + steps + 1)
        for stored, frames in zip(self.frames, episode.frames, strict=True):
            stored[rows] = frames
            clear_signs_of_zeros(stored[rows])
        self.action[rows] = np.concatenate([episode.actions, episode.actions[-1:]])
        self.reward[rows][1:] = episode.rewards
        clear_signs_of_zeros(self.reward[rows])
        self.returns[index] = np.sum(episode.rewards, dtype=np.float64)
        if self.mask is not None and episode.masks is not None:
            self.mask[rows] = episode.masks
        if self.passed is not None:
            self.passed[rows][1:] = episode.passed

    def __len__(self) -> int:
        return len(self.last)

    @cached_property
    def starts(self) -> np.ndarray:
        """The first row of each episode."""
        return np.flatnonzero(self.first)

    @property
    def episodes(self) -> int:
        return len(self.returns)

    @property
    def transitions(self) -> int:
        return len(self) - len(self.starts)

    @property
    def mean_return(self) -> float:
        return float(self.returns.mean())

    @cached_property
    def action_counts(self) -> np.ndarray:
        """How many transitions take each action, [A]. The actions must not be factored."""
        count = self.spaces.actions.count
        on_last_rows = np.bincount(self.action[self.last], minlength=count)
        return np.bincount(self.action, minlength=count) - on_last_rows

    @cached_property
    def fingerprint(self) -> str:
        """A digest of all that is learnt from. It does not depend on how the data was saved."""
        actions = self.spaces.actions
        words: list[object] = [actions.starts, actions.labels]
        words += [(array.low, array.high, array.labels) for array in actions.arrays]
        words += [column.categories for column in self.spaces.columns if column.categories]
        digest = hashlib.sha256(json.dumps(words).encode())
        further = [array for array in (self.mask, self.passed) if array is not None]
        for array in (*self.frames, self.action, self.reward, self.terminal, self.last, *further):
            digest.update(np.ascontiguousarray(array).data)
        return digest.hexdigest()[:32]

    def describe(self) -> list[str]:
        """The lines that open a run: the size, the mean return, the actions, and the notes."""
        size = f" in {self.episodes:,} episodes, with a mean return of {self.mean_return:,.5g}"
        if self.passed is not None:
            size = f" in {self.episodes:,} games of two players"
        elif not self.whole:
            mean = self.reward.sum(dtype=np.float64) / self.transitions
            size = f", with a mean reward of {mean:,.5g}"
        features = [
            column.name
            + f" ({len(column.categories):,} categories)" * bool(column.categories)
            + " (with blanks)" * (column.fill is not None)
            for column in self.spaces.columns
        ]
        return [
            f"{self.transitions:,} transitions{size}",
            *([f"features: {listed(features, _SHOWN_FEATURES)}"] if features else []),
            f"actions: {self._actions_in_words()}",
            *self.notes,
        ]

    def _actions_in_words(self) -> str:
        if (actions := self.spaces.actions).arrays or actions.index_shape:
            return listed(dimensions_of(actions))
        counts = self.action_counts
        shown = np.sort(np.argsort(-counts, kind="stable")[:_SHOWN_ACTIONS]).tolist()
        shares = [f"{actions.decode(at)} {_percent(counts[at] / counts.sum())}" for at in shown]
        if rest := actions.count - len(shown):
            share = 1 - counts[shown].sum() / counts.sum()
            shares.append(f"{rest:,} others {_percent(share)} ({(counts == 0).sum():,} never)")
        return ", ".join(shares)


def require_room(name: str, rows: int, bytes_per_row: int) -> None:
    """Refuse data that cannot be held in memory. Reading takes up to 24 more bytes a row."""
    if (needed := rows * (bytes_per_row + _SPARE_BYTES)) > (free := free_host_memory()):
        raise UserError(
            f"{name} cannot fit in memory: its {rows:,} rows or so need {in_units(needed)}, and "
            f"{in_units(free)} is free. Use fewer episodes, or fewer columns with data.ignore."
        )


def require_turns(name: str, has_turns: bool, spaces: Spaces) -> None:
    """Refuse data that tells of turns, or does not, unless `spaces` are of the same kind."""
    if has_turns and not spaces.two_player:
        raise UserError(f"{name} has {PASSED}, so it is of two players, and this env has one.")
    if spaces.two_player and not has_turns:
        raise UserError(
            f"{name} does not say whose turn it is. For a game of two players, each move needs "
            f"the flag {PASSED}, which says whether the other player moves next."
        )


def clear_signs_of_zeros(values: np.ndarray) -> None:
    """Turn −0 into 0. Some formats keep the sign, and it must not change a fingerprint."""
    if values.dtype.kind == "f":
        values += 0


def row_bytes(spaces: Spaces) -> int:
    """The size of one row of a log."""
    frames = sum(math.prod(f.shape) * np.dtype(f.dtype).itemsize for f in spaces.fields)
    action = 8 * math.prod(spaces.actions.index_shape)
    return frames + action + 4 + 3 + (spaces.actions.count if spaces.has_masks else 0)


def _percent(share: float) -> str:
    return "under 0.1%" if 0 < share < 0.001 else f"{share:.1%}"
