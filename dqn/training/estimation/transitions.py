"""Logged transitions as a fixed policy would go on from them."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from dqn.data import Log
from dqn.objectives.conservative import repeats
from dqn.replay import Batch, Reader
from dqn.replay.logged import LoggedRing
from dqn.values import greedy

Values = Callable[[tuple[Tensor, ...]], Tensor]  # from raw stacks to Q [B, A]

# Longer returns lean less on the network, but add noise. Where the log holds each observation many
# times, the network is as good as a table, and so there is nothing to gain.
_N_STEP, _MANY_REPEATS = 4, 20
_BYTES_PER_PASS, _MOST_ROWS_PER_PASS = 2**22, 4096


class Following(Reader):
    """Reads transitions whose `next_action` is the policy's.

    A return runs on only while the log takes the policy's actions, so its length adds no bias.

    Attributes:
        chosen: The policy's action on each row of the log, [R].
    """

    ring: LoggedRing

    def __init__(self, log: Log, gamma: float, policy: Values, device: torch.device) -> None:
        super().__init__()
        self.log, n_step = log, 1 if repeats(log) >= _MANY_REPEATS else _N_STEP
        self.ring = ring = LoggedRing.of(log, n_step, gamma)
        size = sum(frames[0].nbytes for frames in log.frames) * log.spaces.frame_stack
        self._rows_per_pass = max(1, min(_MOST_ROWS_PER_PASS, _BYTES_PER_PASS // size))
        chosen = []
        for rows in self.in_parts(torch.arange(len(log))):
            q = policy(tuple(stack.to(device) for stack in ring.stacks(rows))).cpu()
            chosen.append(greedy(q, ring.mask(rows)))
        self.chosen = nn.Buffer(torch.cat(chosen), persistent=False)
        self.departs = nn.Buffer(self.chosen != ring.data["action"], persistent=False)

    def in_parts(self, rows: Tensor) -> tuple[Tensor, ...]:
        """`rows` [N], as many at a time as suit one pass through a network."""
        return rows.split(self._rows_per_pass)

    def read(self, rows: Tensor) -> Batch:
        ring = self.ring
        window = ring.window(rows)
        window = window._replace(cut=window.cut | self.departs.take(window.rows))
        after, reward, discount = ring.returns(rows, window)
        action, next_action = ring.take("action", rows), self.chosen.take(after)
        obs, next_obs = ring.stacks(rows), ring.stacks(after)
        return Batch(obs, action, reward, discount, next_obs, next_action, None, None)
