"""Batches that are part demonstrations and part the agent's own play (Hester et al., 2018)."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Annotated, Any

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.utils._pytree import tree_map

from dqn.common.checks import CountOrZero, checked
from dqn.common.errors import UserError
from dqn.replay.logged import LogReplay
from dqn.replay.reader import Needs
from dqn.replay.replay import Replay, Sample
from dqn.replay.sampling.samplers import Cadence, Sampler, Uniform
from dqn.replay.steps import EXTRAS
from dqn.schedules import Clock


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


class MixedReplay(Replay):
    """A replay of play, whose batches start with rows of the data.

    Until it has warmed up, the whole batch is drawn evenly from the data.

    Args:
        own: The replay of play, whose place this takes.
        make_logged: Makes a replay of the data from a sampler and a cadence. All share a reader.
        sampler: Chooses among the data, once there is play too.
        settings: The data's share, and the steps that are made before the env's first.
    """

    def __init__(
        self,
        own: Replay,
        make_logged: Callable[[Sampler, Cadence], LogReplay],
        sampler: Sampler,
        settings: Demonstrations,
    ) -> None:
        self._whole, piece = own.cadence, own.reader.length
        if (pieces := math.ceil(own.cadence.batch_size / piece)) < 2:
            raise UserError(f"with demonstrations, batch_size must be at least {2 * piece}.")
        shown = min(max(1, round(settings.share * pieces)), pieces - 1) * piece
        cadence = replace(own.cadence, batch_size=pieces * piece - shown)
        super().__init__(own.spaces, own.envs, own.sampler, cadence, own.reader, own._kind)
        self.logged = make_logged(sampler, replace(cadence, batch_size=shown))
        self._pretraining, self._settings = make_logged(Uniform(), self._whole), settings
        # The readers in use are a module's children, since a graph starts anew when those change.
        self._in_use = nn.ModuleList([self._pretraining.reader])

    @property
    def is_mixed(self) -> bool:
        return len(self._in_use) > 1

    @property
    def has_all_rewards(self) -> bool:
        return False  # Some are in the demonstrations.

    def open(self, seeds: int, device: torch.device, needs: Needs) -> None:
        super().open(seeds, device, needs)
        for replay in (self.logged, self._pretraining):
            replay.open(seeds, self.ring.device, needs)
        self.cadence = self._pretraining.cadence

    def advance(self, clock: Clock) -> int:
        super().advance(clock)
        played = replace(clock, steps=clock.steps - self._settings.pretrain_steps)
        if not self.is_mixed and self.sampler.updates_earned(played):
            self._in_use.append(self.reader)
            self._give_the_data_blank_extras()
        self._pretraining.advance(clock)
        return self.logged.advance(clock)

    def _give_the_data_blank_extras(self) -> None:
        ring = self.logged.ring
        for name, column in self.ring.data.items():
            if name.startswith(EXTRAS):
                blank = torch.zeros_like(column[0], device=ring.device)
                ring.data[name] = blank.expand(ring.size, *blank.shape)

    def draw(self) -> Sample:
        if not self.is_mixed:
            return _flagged(self._pretraining.draw(), True)
        shown, own = _flagged(self.logged.draw(), True), _flagged(super().draw(), False)
        return Sample(
            torch.cat([shown.rows, own.rows], 1), *tree_map(self._joined, shown[1:], own[1:])
        )

    def _joined(self, shown: Tensor | None, own: Tensor | None) -> Tensor | None:
        """Each seed's rows stay together."""
        if shown is None or own is None:
            return None
        by_seed = [part.unflatten(0, (self.ring.members, -1)) for part in (shown, own)]
        return torch.cat(by_seed, 1).flatten(0, 1)

    def reprioritize(self, rows: Tensor, priorities: Tensor) -> None:
        if self.is_mixed:
            sizes = [self.logged.cadence.batch_size, self.sampler.cadence.batch_size]
            (shown, own), (first, second) = (
                [part.contiguous() for part in each.view(self.ring.members, -1).split(sizes, 1)]
                for each in (rows, priorities)
            )
            self.logged.reprioritize(shown, first)
            super().reprioritize(own, second)

    def parts(self) -> dict[str, Any]:
        logged = {"logged_sampler": self.logged.sampler, "logged_reader": self.logged.reader}
        return super().parts() | logged

    def components(self) -> list[object]:
        inner = [*self.logged.components(), *self._pretraining.components()]
        return [*super().components(), *inner, self._in_use]


def _flagged(sample: Sample, demonstrated: bool) -> Sample:
    return sample._replace(content=sample.content.with_demonstrated(demonstrated))
