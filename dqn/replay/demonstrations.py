"""Batches that are part demonstrations and part the agent's own play (Hester et al., 2018)."""

import copy
from collections.abc import Callable
from dataclasses import replace
from typing import Annotated, Any

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.utils._pytree import tree_map

from dqn.common.checks import CountOrZero, checked
from dqn.common.errors import UserError
from dqn.replay.batch import Batch, Rows, Timestep
from dqn.replay.logged import Evenly, Logged, LoggedRing
from dqn.replay.reader import Reader
from dqn.replay.ring import Ring
from dqn.replay.samplers import Cadence, Sampler
from dqn.schedules import Clock

MakeData = Callable[..., LoggedRing]


class Demonstrations:
    """The `demonstrations` node of a config.

    Args:
        pretrain_steps: How many of the run's steps are made on the data, before the env's first.
        share: The part of each later batch that comes from the data.
    """

    @checked
    def __init__(
        self, pretrain_steps: CountOrZero, share: Annotated[float, Field(gt=0, lt=1)] = 0.25
    ) -> None:
        self.pretrain_steps, self.share = pretrain_steps, share


class Mixing(Sampler):
    """Draws the first `shown` rows of each seed's batch from the data, and the others from replay.

    Until the replay has warmed up, the whole batch is drawn evenly from the data.

    Args:
        sampler: For the replay. A copy of it serves the data.
        make_data: Makes the ring of the demonstrations, given its `device`.
        settings: Their share, and the steps that are made before the env's first.
    """

    def __init__(self, sampler: Sampler, make_data: MakeData, settings: Demonstrations) -> None:
        super().__init__(sampler.capacity)
        self._make_data, self._settings = make_data, settings
        self.own, self.logged, self.whole = sampler, Logged(copy.deepcopy(sampler)), Evenly()
        # As a module, since a graph is captured anew when one is replaced.
        self.phase = _Phase(mixed=False)

    def plan(self, cadence: Cadence, envs: int) -> int:
        size = cadence.batch_size
        if size < 2:
            raise UserError("with demonstrations, batch_size must be at least 2.")
        self.cadence = replace(cadence, warmup_steps=0)
        self._shown = min(max(1, round(self._settings.share * size)), size - 1)
        self.whole.plan(cadence, 1)
        self.logged.plan(replace(cadence, batch_size=self._shown), 1)
        return self.own.plan(replace(cadence, batch_size=size - self._shown), envs)

    @property
    def shown(self) -> int:
        return self._shown if self.phase.mixed else self.cadence.batch_size

    def attach(self, ring: Ring) -> None:
        super().attach(ring)
        self.data = self._make_data(device=ring.device)
        self.own.attach(ring)
        self.logged.attach(self.data)
        self.whole.attach(self.data)

    def admit(self, new: Rows, expired: Rows) -> None:
        self.own.admit(new, expired)

    def sample(self) -> tuple[Tensor, Tensor | None]:
        if not self.phase.mixed:
            return self.whole.sample()
        (shown, first), (own, second) = self.logged.sample(), self.own.sample()
        weights = None if first is None or second is None else torch.cat([first, second], 1)
        return torch.cat([shown, own], 1), weights

    def reprioritize(self, rows: Tensor, priorities: Tensor) -> None:
        if not self.phase.mixed:
            return
        for sampler, part in (
            (self.logged, slice(self.shown)),
            (self.own, slice(self.shown, None)),
        ):
            sampler.reprioritize(rows[:, part].contiguous(), priorities[:, part].contiguous())

    def advance(self, clock: Clock) -> None:
        self.own.advance(clock)
        self.logged.advance(clock)
        played = replace(clock, steps=clock.steps - self._settings.pretrain_steps)
        if not self.phase.mixed and self.own.updates_earned(played):
            self.phase = _Phase(mixed=True)

    def updates_earned(self, clock: Clock) -> int:
        return self.logged.updates_earned(clock)

    def metrics(self) -> dict[str, float]:
        return self.own.metrics()


class _Phase(nn.Module):
    def __init__(self, mixed: bool) -> None:
        super().__init__()
        self.mixed = mixed


class MixedReader(Reader):
    """Reads the rows that a `Mixing` drew. `reader` reads those of the replay."""

    def __init__(self, mixing: Mixing, reader: Reader) -> None:
        super().__init__()
        self.reader, self.on_host = reader, reader.on_host
        self._mixing = [mixing]  # not as a submodule, or checkpoints would hold its state twice

    def ring_options(self) -> dict[str, Any]:
        return self.reader.ring_options()

    def attach(self, ring: Ring) -> None:
        super().attach(ring)
        self.reader.attach(ring)

    def note(self, step: Timestep, action: Tensor) -> dict[str, Tensor]:
        return self.reader.note(step, action)

    def read(self, rows: Tensor) -> Batch:
        [mixing], members = self._mixing, self.ring.members
        by_seed, shown = rows.view(members, -1), mixing.shown
        batch = mixing.data.gather(by_seed[:, :shown].flatten())
        batch = batch._replace(demonstrated=torch.ones_like(batch.action, dtype=torch.bool))
        if not mixing.phase.mixed:
            return batch
        own = self.reader.read(by_seed[:, shown:].flatten())
        own = own._replace(demonstrated=torch.zeros_like(own.action, dtype=torch.bool))

        def joined(*parts: Any) -> Tensor | None:
            if parts[0] is None:
                return None
            return torch.cat([part.unflatten(0, (members, -1)) for part in parts], 1).flatten(0, 1)

        mixed: Batch = tree_map(joined, batch, own)
        return mixed
