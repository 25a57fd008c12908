"""Lets any sampler draw whole sequences."""

import dataclasses
import math
from typing import Any

import torch
from torch import Tensor, nn

from dqn.acting import Timestep
from dqn.envs.actions import Actions
from dqn.envs.spaces import Spaces
from dqn.replay.reader import Reader
from dqn.replay.sampling.samplers import Cadence, Sampler, drop
from dqn.replay.storage.ring import Ring, Rows
from dqn.schedules import Clock

_SHARE_OF_MAX = 0.9  # in a sequence's priority; the rest is its mean


def sequence_priorities(priorities: Tensor, real: Tensor) -> Tensor:
    """One [S, N] for each sequence, from those [S, N, T] of its rows that are `real` [S, N, T]."""
    errors = torch.where(real, priorities, 0)
    return torch.lerp(errors.sum(2) / real.sum(2).clamp(min=1), errors.amax(2), _SHARE_OF_MAX)


class BySequence(Sampler):
    """Lets any sampler draw sequences: it is shown a ring in which each row is a whole sequence.

    To the learner, this draws the sequences' transitions, and counts in transitions.

    Args:
        sampler: Chooses among the sequences.
    """

    def __init__(self, sampler: Sampler) -> None:
        super().__init__(sampler.capacity)
        self.sampler, self._added, self._dropped = sampler, 0, 0

    def plan_reading(self, cadence: Cadence, envs: int, reader: Reader) -> int:
        self.length, self.burn_in = reader.length, reader.burn_in
        self._overhang = reader.burn_in + reader.lookahead
        sampler, length = self.sampler, self.length
        warmup = max(cadence.warmup_steps, (length + self._overhang) * envs)
        count, period = math.ceil(cadence.batch_size / length), cadence.steps_per_update / length
        # Its capacity is that of the settings, unless it has worked out its own, in its own rows.
        sampler.capacity = math.ceil(sampler.capacity / length)
        self._kept = sampler.plan(Cadence(count, period, math.ceil(warmup / length)), envs)
        own = sampler.cadence
        self.cadence = Cadence(
            own.batch_size * length,
            cadence.steps_per_update if own.steps_per_update == period else own.batch_size * length,
            own.warmup_steps * length,
        )
        # The oldest sequence stays until the newest is whole.
        return ((max(2, math.ceil(self._kept / envs)) + 1) * length + self.burn_in) * envs

    def attach(self, ring: Ring) -> None:
        super().attach(ring)
        blank = Spaces((), Actions((), (1,), (0,)))
        self.index = Ring(blank, self._kept, ring.envs, members=ring.members, device=ring.device)
        self.sampler.attach(self.index)
        offsets = (self.burn_in + torch.arange(self.length)) * ring.width
        self.offsets = nn.Buffer(offsets, persistent=False)

    def admit(self, new: Rows, expired: Rows) -> None:
        """Nothing: `advance` adds the sequences."""

    def advance(self, clock: Clock) -> None:
        # A row of the index can be drawn once the next is added, so that is when it must be whole.
        while self._added * self.length + self._overhang <= clock.ticks:
            zeros = torch.zeros(self.ring.width, device=self.ring.device)
            no = zeros.bool()
            self.sampler.admit(
                *self.index.add(Timestep((), zeros, zeros + 1, no, no), zeros.long())
            )
            self._added += 1
        # Those whose frames are lost go too, except the newest, so that there is one to draw.
        lost = min(math.ceil(self.ring.intact_from / self.length), self._added - 2)
        if lost > self._dropped:
            drop(self.sampler, self.index.expire(self._dropped, lost))
            self._dropped = lost
        self.sampler.advance(dataclasses.replace(clock, ticks=self._added))

    def updates_earned(self, clock: Clock) -> int:
        total, steps = (count / self.length for count in (clock.total_steps, clock.steps))
        return self.sampler.updates_earned(Clock(total, steps, self._added))  # type: ignore[arg-type]

    def sample(self) -> tuple[Tensor, Tensor]:
        ring, index = self.ring, self.index
        drawn, weights = self.sampler.sample()
        starts = index.tick_of(drawn) * (self.length * ring.width) + drawn % ring.width
        rows = (starts.unsqueeze(2) + self.offsets) % ring.size
        # An episode's last observation starts no transition. It stays in, to keep shapes fixed.
        real = ring.can_start(rows).float()
        weights = real if weights is None else real * weights.unsqueeze(2)
        return rows.flatten(1), weights.flatten(1)

    def reprioritize(self, rows: Tensor, priorities: Tensor) -> None:
        ring, index = self.ring, self.index
        rows, priorities = (x.unflatten(1, (-1, self.length)) for x in (rows, priorities))
        number = (ring.tick_of(rows[..., 0]) - self.burn_in) // self.length
        drawn = number % index.length * ring.width + rows[..., 0] % ring.width
        self.sampler.reprioritize(drawn, sequence_priorities(priorities, ring.can_start(rows)))

    def metrics(self) -> dict[str, float]:
        return self.sampler.metrics()

    def get_extra_state(self) -> dict[str, Any]:
        return self.index.state_dict()

    def set_extra_state(self, state: dict[str, Any]) -> None:
        self.index.load_state_dict(state)
        self._added = state["ticks"]
