"""The sampler of a learner that passes over each rollout, and keeps none."""

import dataclasses
import math

import torch
from torch import Tensor, nn

from dqn.common.errors import UserError
from dqn.replay.reader import Reader
from dqn.replay.sampling.samplers import Cadence, Sampler
from dqn.replay.storage.ring import Ring
from dqn.schedules import Clock

_MOST_DRAWS = 10**8  # from one rollout; their order is kept in memory


class Rollouts(Sampler):
    """Draws the latest `ticks` of every env in shuffled batches, one permutation after another.

    Attributes:
        updates: How many batches are drawn from each rollout.
    """

    capacity_key = "learner.rollout_steps"

    def __init__(self, ticks: int) -> None:
        super().__init__()
        self.ticks = ticks

    def plan_reading(self, cadence: Cadence, envs: int, reader: Reader) -> int:
        self._length, self.capacity = reader.length, self.ticks * envs
        size = math.ceil(cadence.batch_size / reader.length) * reader.length
        self.cadence = dataclasses.replace(cadence, batch_size=size)
        self.updates = math.ceil(self.capacity / cadence.steps_per_update)
        return self.capacity

    def attach(self, ring: Ring) -> None:
        super().attach(ring)
        shape = self.updates, ring.members, self.cadence.batch_size
        if math.prod(shape) > _MOST_DRAWS:
            raise UserError(
                f"a rollout would be drawn from more than {_MOST_DRAWS:,} times. Raise "
                "steps_per_update, or lower batch_size or learner.rollout_steps."
            )
        # A rollout's updates all fall within one tick, so its order needs no saving.
        self.batches = nn.Buffer(torch.zeros(shape, dtype=torch.int64), persistent=False)
        self.cursor = nn.Buffer(torch.zeros(1, dtype=torch.int64), persistent=False)

    def completed(self, clock: Clock) -> Tensor | None:
        """The first row of each env [envs], if a rollout has just become whole."""
        # That is one tick late, when its last transitions have their outcome.
        rollouts, into_next = divmod(clock.ticks - 1, self.ticks)
        if into_next or rollouts < 1 or clock.steps < self.cadence.warmup_steps:
            return None
        ring, tick = self.ring, (rollouts - 1) * self.ticks
        return torch.arange(ring.width, device=ring.device) + tick % ring.length * ring.width

    def shuffle(self, first: Tensor) -> None:
        """Start on the rollout that `completed` gave."""
        ring, length = self.ring, self._length
        choices, draws = self.capacity // length, self.batches[:, 0].numel() // length
        shape = (ring.members, math.ceil(draws / choices), choices)
        local = torch.rand(shape, device=ring.device).argsort(-1).flatten(1)[:, :draws]
        rows = ring.around((ring.from_local(local) + first[0]).flatten(), 0, length)
        self.batches.copy_(rows.view(ring.members, self.updates, -1).transpose(0, 1))
        self.cursor.zero_()

    def sample(self) -> tuple[Tensor, Tensor]:
        rows = self.batches.index_select(0, self.cursor).squeeze(0)
        self.cursor.add_(1)
        # An episode's last observation starts no transition. It stays in, to keep shapes fixed.
        return rows, self.ring.can_start(rows).float()
