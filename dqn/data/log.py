"""Logged episodes in memory, laid out as the replay ring lays out its rows."""

import hashlib
import json
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from dqn.common.errors import UserError
from dqn.envs.spaces import Spaces

_SHOWN_ACTIONS = 12


class Episode(NamedTuple):
    """An episode of N steps, which has N + 1 observations.

    Attributes:
        frames: An array [N + 1, ...] for each field of the spaces.
        actions: The index of each action taken, [N].
        rewards: What each action earned, [N].
        terminated: Whether it reached a real end. If not, it was cut short.
        masks: Which of the A actions were legal on each observation, [N + 1, A].
    """

    frames: Sequence[np.ndarray]
    actions: np.ndarray
    rewards: np.ndarray
    terminated: bool
    masks: np.ndarray | None = None


@dataclass(frozen=True, eq=False)
class Log:
    """Episodes laid end to end, with one of the R rows for each observation.

    Every row but an episode's last starts a transition, which ends on the row after it.

    Attributes:
        spaces: What the observations and actions are.
        frames: An array [R, ...] for each field, of the field's dtype.
        action: The index of the action taken on the row, int64 [R]. On a last row, where none
            was taken, it repeats the one before.
        reward: What came on arriving at the row, float32 [R]. It is 0 on a first row.
        terminal: Nothing is bootstrapped from here, bool [R].
        last: The episode ends here, bool [R].
        first: The episode starts here, bool [R].
        mask: Which of the A actions are legal, bool [R, A], or None.
        returns: Each episode's total reward as it was logged, float64 [episodes].
        notes: Sentences for the lines that open a run, on anything that is not learnt from.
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

    @classmethod
    def blank(cls, spaces: Spaces, lengths: np.ndarray, terminated: np.ndarray) -> "Log":
        """A log of zeros for a reader to fill, for episodes with `lengths` transitions."""
        ends = np.cumsum(lengths + 1) - 1
        rows = int(ends[-1]) + 1
        terminal, last, first = (np.zeros(rows, bool) for _ in range(3))
        terminal[ends], last[ends], first[ends - lengths] = terminated, True, True
        frames = tuple(np.zeros((rows, *field.shape), field.dtype) for field in spaces.fields)
        action, reward = np.zeros(rows, np.int64), np.zeros(rows, np.float32)
        mask = np.ones((rows, spaces.actions.count), bool) if spaces.masked else None
        return cls(spaces, frames, action, reward, terminal, last, first, mask, np.zeros(len(ends)))

    @classmethod
    def from_episodes(cls, spaces: Spaces, episodes: Iterable[Episode]) -> "Log":
        """The log that holds `episodes`, in their order."""
        if not (episodes := list(episodes)):
            raise UserError("the data holds no episode.")
        lengths = np.array([len(episode.actions) for episode in episodes])
        log = cls.blank(spaces, lengths, np.array([each.terminated for each in episodes], bool))
        for index, episode in enumerate(episodes):
            log.put(index, episode)
        return log

    def put(self, index: int, episode: Episode) -> None:
        """Fill in one episode of a `blank` log."""
        start, steps = self.starts[index], len(episode.actions)
        rows = slice(start, start + steps + 1)
        for stored, frames in zip(self.frames, episode.frames, strict=True):
            stored[rows] = frames
        self.action[rows] = np.append(episode.actions, episode.actions[-1])
        self.reward[rows][1:] = episode.rewards
        self.returns[index] = np.sum(episode.rewards, dtype=np.float64)
        if self.mask is not None and episode.masks is not None:
            self.mask[rows] = episode.masks

    def __len__(self) -> int:
        return len(self.last)

    def __iter__(self) -> Iterator[Episode]:
        for start, end in zip(self.starts, np.flatnonzero(self.last), strict=True):
            rows = slice(start, end + 1)
            yield Episode(
                [frames[rows] for frames in self.frames],
                self.action[start:end],
                self.reward[rows][1:],
                bool(self.terminal[end]),
                None if self.mask is None else self.mask[rows],
            )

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
        """How many transitions take each action, [A]."""
        count = self.spaces.actions.count
        on_last_rows = np.bincount(self.action[self.last], minlength=count)
        return np.bincount(self.action, minlength=count) - on_last_rows

    @cached_property
    def fingerprint(self) -> str:
        """A digest of all that is learnt from. It does not depend on how the data was saved."""
        words = [self.spaces.actions.labels, [column.categories for column in self.spaces.columns]]
        words[1] = [categories for categories in words[1] if categories]
        digest = hashlib.sha256(json.dumps(words).encode())
        masks = () if self.mask is None else (self.mask,)
        for array in (*self.frames, self.action, self.reward, self.terminal, self.last, *masks):
            digest.update(np.ascontiguousarray(array).data)
        return digest.hexdigest()[:32]

    def describe(self) -> list[str]:
        """The lines that open a run: the size, the mean return, the actions, and the notes."""
        counts, actions = self.action_counts, self.spaces.actions
        shown = np.sort(np.argsort(-counts, kind="stable")[:_SHOWN_ACTIONS]).tolist()
        shares = [f"{actions.decode(at)} {_percent(counts[at] / counts.sum())}" for at in shown]
        if rest := actions.count - len(shown):
            share = 1 - counts[shown].sum() / counts.sum()
            shares.append(f"{rest:,} others {_percent(share)} ({(counts == 0).sum():,} never)")
        return [
            f"{self.transitions:,} transitions in {self.episodes:,} episodes, "
            f"with a mean return of {self.mean_return:,.5g}",
            f"actions: {', '.join(shares)}",
            *self.notes,
        ]


def row_bytes(spaces: Spaces) -> int:
    """The size of one row of a log."""
    frames = sum(math.prod(f.shape) * np.dtype(f.dtype).itemsize for f in spaces.fields)
    return frames + 8 + 4 + 3 + (spaces.actions.count if spaces.masked else 0)


def _percent(share: float) -> str:
    return "under 0.1%" if 0 < share < 0.001 else f"{share:.1%}"
