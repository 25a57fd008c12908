"""A ring, a sampler and a reader, as the one thing that a learner stores into and draws from."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor

from dqn.acting import State, Timestep
from dqn.envs import Spaces
from dqn.replay.batch import moved
from dqn.replay.reader import Needs, Reader
from dqn.replay.sampling.guard import DrawGuard
from dqn.replay.sampling.samplers import Cadence, Sampler, drop
from dqn.replay.staging import Stage
from dqn.replay.steps import EXTRAS
from dqn.replay.storage.ring import Ring
from dqn.schedules import Clock
from dqn.values import ActionValues

_LONG_LIVED = 10_000  # steps


class Sample(NamedTuple):
    """B rows of each of S seeds.

    Attributes:
        rows: Where they are in the ring, [S, B].
        weights: Those of their losses, [S · B], or None if all are 1.
        content: What the reader made of them. Its method `encoded` gives the learner's `Batch`.
    """

    rows: Tensor
    weights: Tensor | None
    content: Any


class Replay:
    """Experience to learn from. It takes no memory until a learner opens it.

    Args:
        spaces: What the envs show.
        envs: How many there are for each seed.
        sampler: Chooses the rows of each batch.
        cadence: The batch size, and how often there is an update.
        reader: Makes a batch of those rows.
        kind: The class of its ring.
    """

    def __init__(
        self,
        spaces: Spaces,
        envs: int,
        sampler: Sampler,
        cadence: Cadence,
        reader: Reader,
        kind: type[Ring] = Ring,
    ) -> None:
        self.spaces, self.envs, self._kind = spaces, envs, kind
        self.sampler, self.cadence, self.reader = sampler, cadence, reader

    def open(self, seeds: int, device: torch.device, needs: Needs) -> None:
        """Make the ring, for a learner of `seeds` agents on `device` whose parts have `needs`."""
        self.reader.plan(needs)
        self.ring = ring = self._make_ring(seeds, device)
        for part in (self.sampler, self.reader):
            part.attach(ring)
            part.to(ring.device)
        self.cadence, self._device = self.sampler.cadence, device
        self._guard = DrawGuard(self.sampler, ring)
        staged = self.reader.on_host or (ring.on_host and device.type != "cpu")
        self._stage = Stage(device) if staged else None

    def _make_ring(self, seeds: int, device: torch.device) -> Ring:
        sampler, lookahead = self.sampler, self.reader.lookahead
        capacity = sampler.plan_reading(self.cadence, self.envs, self.reader)
        key = sampler.capacity_key
        return self._kind(self.spaces, capacity, self.envs, lookahead, seeds, device, key)

    def add(
        self,
        step: Timestep,
        action: Tensor,
        values: ActionValues,
        state: State,
        extras: Mapping[str, Tensor],
    ) -> None:
        """Store a tick, on which the agent came with `state`, saw `values` and took `action`."""
        columns = self.reader.note(step, action, values, state)
        columns |= {EXTRAS + name: value for name, value in extras.items()}
        self.sampler.admit(*self.ring.add(step, action, **columns))

    def advance(self, clock: Clock) -> int:
        """Catch up with the clock. Returns how many updates the run should have made by now."""
        self._guard.require_own_rows()
        drop(self.sampler, self.ring.settle())
        self.sampler.advance(clock)
        self.reader.follow_schedules()
        return self.sampler.updates_earned(clock)

    def prefetch(self) -> None:
        """Draw the next sample now, if that is work which no graph can hold."""
        if self._stage:
            self._stage.put(self.draw())

    def sample(self) -> Sample:
        """The next sample, on the learner's device."""
        if self._stage:
            return self._stage.content
        sample = self.draw()
        return sample if self.ring.device == self._device else moved(sample, self._device)

    def draw(self) -> Sample:
        """A new sample, on the ring's device."""
        rows, weights = self.sampler.sample()
        self._guard.note(rows, weights)
        weights = None if weights is None else weights.view(-1)
        return Sample(rows, weights, self.reader.read(rows.view(-1)))

    def reprioritize(self, rows: Tensor, priorities: Tensor) -> None:
        """Take note of the new `priorities` [S · B] of a sample's `rows` [S, B]."""
        place = self.ring.device
        self.sampler.reprioritize(rows.to(place), priorities.view_as(rows).to(place))

    @property
    def has_all_rewards(self) -> bool:
        """Whether every reward in a batch is in `rewards`, and stays there for long."""
        return self.ring.live_ticks * self.envs >= _LONG_LIVED and not self.reader.transforms

    def rewards(self) -> tuple[Tensor, Tensor]:
        """The reward and the discount, with γ, of every stored step, each [S, rows]."""
        ring = self.ring
        columns = (
            ring.data[name].view(-1, ring.members, ring.envs) for name in ("reward", "discount")
        )
        reward, discount = (column.transpose(0, 1).flatten(1) for column in columns)
        return reward, discount * self.reader.gamma.number

    def parts(self) -> dict[str, Any]:
        """What a checkpoint must hold, by name."""
        return {"ring": self.ring, "sampler": self.sampler, "reader": self.reader}

    def components(self) -> list[object]:
        """Every module whose Python runs in `add` or in an update."""
        return [self.sampler, self.reader]

    def samplers(self) -> list[Sampler]:
        """Those that do the choosing, within any that only adapt them."""
        return self.sampler.innermost()

    def describe(self) -> str:
        """How often there is an update, and from how much, for the lines shown at the start."""
        cadence = self.cadence
        steps = "step" if cadence.steps_per_update == 1 else f"{cadence.steps_per_update} steps"
        text = f"a batch of {cadence.batch_size} every {steps}"
        return text + (f" from step {cadence.warmup_steps:,}" if cadence.warmup_steps else "")
