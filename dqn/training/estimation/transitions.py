"""A log as networks read it."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from dqn.data import Log
from dqn.data.holdout import Split
from dqn.networks.critic import Critic
from dqn.replay.logged import LoggedRing
from dqn.values import at, greedy, per_row

Values = Callable[[tuple[Tensor, ...]], Tensor]  # from raw stacks to Q [B, A]

_BYTES_PER_PASS, _MOST_ROWS_PER_PASS = 2**22, 4096
_MOST_ROWS = 200_000  # More would cost time and memory, and hardly narrow an interval.


class Read(NamedTuple):
    """What a critic makes of N rows: the value [N] of one action each, and features [N, F]."""

    value: Tensor
    features: Tensor


class Transitions:
    """Rows are given and results are returned on the CPU, wherever the networks are.

    With factored actions, all actions below have a further axis, for the dimensions.

    Args:
        log: The data.
        split: The use of its rows.
        gamma: The discount.
        device: Where the networks are.
        check: Called often. It may raise an interrupt.
    """

    def __init__(
        self,
        log: Log,
        split: Split,
        gamma: float,
        device: torch.device,
        check: Callable[[], None] = lambda: None,
    ) -> None:
        self.log, self.split, self.gamma, self.device, self.check = log, split, gamma, device, check
        self.ring, self.piece = LoggedRing(log), torch.from_numpy(split.piece)
        self.action = self.ring.data["action"]
        size = sum(frames[0].nbytes for frames in log.frames) * log.spaces.frame_stack
        self._rows_per_pass = _rows_per_pass(size)
        # A policy reads labels one-hot, in four bytes each.
        labels = sum((f.high - f.low + 1).sum() for f in log.spaces.fields if f.categorical)
        self._rows_per_choice = _rows_per_pass(max(size, 4 * int(labels) * log.spaces.frame_stack))

    def in_parts(self, rows: Tensor, of_policy: bool = False) -> Iterator[Tensor]:
        """`rows` [N], as many at a time as suit one pass through a critic, or else a policy."""
        for part in rows.split(self._rows_per_choice if of_policy else self._rows_per_pass):
            self.check()
            yield part

    def stacks(self, rows: Tensor) -> tuple[Tensor, ...]:
        return tuple(stack.to(self.device) for stack in self.ring.stacks(rows))

    def steps_from(self, rows: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Where the step from each of `rows` [N] arrives, its reward, and its discount with γ."""
        after = rows + 1
        return (
            after,
            self.ring.take("reward", after),
            self.ring.take("discount", after) * self.gamma,
        )

    def choices(self, policy: Values, rows: Tensor | None = None) -> Tensor:
        """The policy's best legal action on each of `rows` [N], or on every row."""
        rows = torch.arange(len(self.log)) if rows is None else rows
        parts = self.in_parts(rows, of_policy=True)
        return torch.cat([greedy(policy(self.stacks(p)).cpu(), self.ring.mask(p)) for p in parts])

    def agrees(self, chosen: Tensor) -> Tensor:
        """On which rows [R] the log takes the actions `chosen` [R], in every dimension."""
        return (chosen == self.action).view(len(chosen), -1).all(1)

    def read(self, critic: Critic, rows: Tensor, actions: Tensor) -> Read:
        """What `critic` makes of `actions` [N] on `rows` [N]."""
        values, features = [], []
        for part in self.in_parts(torch.arange(len(rows))):
            q, own = critic.with_features(self.stacks(rows[part]))
            values.append(per_row(at(q.cpu(), actions[part])))
            features.append(own.cpu())
        return Read(torch.cat(values).double(), torch.cat(features))

    def targets(self, critic: Critic, rows: Tensor, chosen: Tensor) -> Tensor:
        """r + γ Q(s', π(s')) for the steps from `rows` [N], where π is `chosen` [R]."""
        after, reward, discount = self.steps_from(rows)
        return reward + discount * self.read(critic, after, chosen[after]).value


def _rows_per_pass(row_bytes: int) -> int:
    return max(1, min(_MOST_ROWS_PER_PASS, _BYTES_PER_PASS // row_bytes))


def rows_of(flags: np.ndarray, most: int = _MOST_ROWS) -> Tensor:
    """The rows that `flags` [R] marks, or `most` of them that are drawn at random."""
    rows = np.flatnonzero(flags)
    if len(rows) > most:
        rows = np.sort(np.random.default_rng(0).choice(rows, most, replace=False))
    return torch.from_numpy(rows)
