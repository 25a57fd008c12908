"""Replay of sequences, for an agent with a memory (R2D2; Kapturowski et al., 2019).

Each env's stream of steps is cut into sequences of equal length, with no regard for where its
episodes end. So nothing is padded, and each transition belongs to exactly one sequence.
"""

import dataclasses
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from dqn.envs.spaces import Spaces
from dqn.networks.recurrent.memory import Context
from dqn.replay.batch import Batch, Rows, Timestep
from dqn.replay.reader import Reader
from dqn.replay.ring import Column, Ring
from dqn.replay.samplers import Cadence, Sampler, drop
from dqn.schedules import Clock

_SHARE_OF_MAX = 0.9  # in a sequence's priority; the rest is its mean


class Sequences(NamedTuple):
    """T steps of B envs, in rows of seed, step and env. It stands in a batch's `obs`.

    Attributes:
        stacks: The raw frames of each step.
        context: The rest of what a memory gets.
        now: Where among those rows each transition of the batch starts.
        after: Where each one ends.
    """

    stacks: tuple[Tensor, ...]
    context: Context
    now: Tensor
    after: Tensor


class SequenceReader(Reader):
    """Keeps the agent's state at every `length`-th tick, and reads sequences that start there.

    Args:
        length: How many transitions of a sequence are learnt from.
        burn_in: How many steps come before those, to bring an old state up to date.
        state_size: S.
        acting: Gives the state [envs, S] that the agent had before the present tick, and whether
            it was told the reward [envs].
    """

    def __init__(
        self,
        length: int,
        burn_in: int,
        state_size: int,
        acting: Callable[[], tuple[Tensor, Tensor]],
    ) -> None:
        super().__init__()
        self.length, self.burn_in = length, burn_in
        self._state_size, self._acting = state_size, acting

    def ring_options(self) -> dict[str, Any]:
        return {"columns": {"first": Column((), "bool"), "known": Column((), "bool")}}

    def attach(self, ring: Ring) -> None:
        super().attach(ring)
        # One more slot takes the states of the ticks in between, which keeps the shapes fixed.
        self._slots = ring.length // self.length + 1
        self.states = nn.Buffer(torch.zeros(self._slots + 1, ring.width, self._state_size))

    def note(self, step: Timestep, action: Tensor) -> dict[str, Tensor]:
        (state, known), tick = self._acting(), self.ring.ticks.view(1)
        slot = torch.where(tick % self.length == 0, tick // self.length % self._slots, self._slots)
        self.states.index_copy_(0, slot, state.to(self.ring.device).unsqueeze(0))
        return {"first": step.first, "known": known}

    def read(self, rows: Tensor) -> Batch:
        """`rows` are the learnt ones of whole sequences, by seed, step and sequence."""
        ring, burn_in = self.ring, self.burn_in
        by_step = rows.view(ring.members, self.length, -1)
        count, steps = by_step.shape[2], burn_in + self.length + ring.n_step
        window = ring.around(by_step[:, 0].flatten(), -burn_in, steps - burn_in)
        start, window = window[:, 0], window.view(ring.members, count, steps).mT.flatten()
        slot = ring.tick_of(start) // self.length % self._slots
        state = self.states.flatten(0, 1).index_select(0, slot * ring.width + start % ring.width)
        columns = (ring.take(name, window) for name in ("reward", "known", "first", "action"))

        next_rows, reward, discount = ring.returns(rows)
        places = torch.arange(len(window), device=ring.device).view(ring.members, steps, count)
        now = places[:, burn_in : burn_in + self.length].flatten()
        after = now + (next_rows - rows) % ring.size // ring.width * count
        obs = Sequences(ring.stacks(window), Context(state, *columns), now, after)
        mask, next_mask = ring.mask(rows), ring.mask(next_rows)
        action, next_action = ring.take("action", rows), ring.take("action", next_rows)
        return Batch(obs, action, reward, discount, None, next_action, mask, next_mask)


class BySequence(Sampler):
    """Lets any sampler draw sequences: it is shown a ring in which each row is a whole sequence.

    To the learner, this draws the sequences' transitions, and counts in transitions.

    Args:
        sampler: Chooses among the sequences.
        spaces: What the envs show.
        length: As for `SequenceReader`.
        burn_in: Likewise.
        n_step: The length of a transition.
    """

    def __init__(
        self, sampler: Sampler, spaces: Spaces, length: int, burn_in: int, n_step: int
    ) -> None:
        super().__init__(sampler.capacity)
        self.sampler, self.length, self.burn_in = sampler, length, burn_in
        self._spaces = dataclasses.replace(spaces, fields=(), frame_stack=1, masked=False)
        self._overhang, self._added, self._dropped = burn_in + n_step, 0, 0

    def plan(self, cadence: Cadence, envs: int) -> int:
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
        self.index = Ring(
            self._spaces, self._kept, ring.envs, members=ring.members, device=ring.device
        )
        self.sampler.attach(self.index)
        offsets = (self.burn_in + torch.arange(self.length).unsqueeze(1)) * ring.width
        self.offsets = nn.Buffer(offsets, persistent=False)

    def admit(self, new: Rows, expired: Rows) -> None:
        """Nothing: `advance` adds the sequences."""

    def advance(self, clock: Clock) -> None:
        # A row of the index can be drawn once the next is added, so that is when it must be whole.
        while self._added * self.length + self._overhang <= clock.ticks:
            zeros = torch.zeros(self.ring.width, device=self.ring.device)
            no = zeros.bool()
            self.sampler.admit(*self.index.add(Timestep((), zeros, no, no, no, None), zeros.long()))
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
        rows = (starts.unsqueeze(1) + self.offsets) % ring.size
        # An episode's last observation starts no transition. It stays in, to keep shapes fixed.
        real = ring.can_start(rows).float()
        weights = real if weights is None else real * weights.unsqueeze(1)
        return rows.flatten(1), weights.flatten(1)

    def reprioritize(self, rows: Tensor, priorities: Tensor) -> None:
        ring, index = self.ring, self.index
        rows, priorities = (x.unflatten(1, (self.length, -1)) for x in (rows, priorities))
        real = ring.can_start(rows)
        errors = torch.where(real, priorities, 0)
        mean = errors.sum(1) / real.sum(1).clamp(min=1)
        number = (ring.tick_of(rows[:, 0]) - self.burn_in) // self.length
        drawn = number % index.length * ring.width + rows[:, 0] % ring.width
        self.sampler.reprioritize(drawn, torch.lerp(mean, errors.amax(1), _SHARE_OF_MAX))

    def metrics(self) -> dict[str, float]:
        return self.sampler.metrics()

    def get_extra_state(self) -> dict[str, Any]:
        return self.index.state_dict()

    def set_extra_state(self, state: dict[str, Any]) -> None:
        self.index.load_state_dict(state)
        self._added = state["ticks"]
