"""Logged data in the place of a replay. It is never written to, and no checkpoint holds it."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from dqn.common.errors import UserError
from dqn.data import Log
from dqn.envs import Spaces
from dqn.replay.batch import Rows
from dqn.replay.ring import Ring
from dqn.replay.room import roomiest
from dqn.replay.samplers import Cadence, Sampler, Uniform
from dqn.schedules import Clock

_ROWS_AT_ONCE = 2**14  # A sum tree's work space grows with the rows that it takes in one call.


class LoggedRing(Ring):
    """A ring over the columns of a log, which all seeds share. On the host it copies nothing.

    `columns` are episodes laid end to end: `frames0` and so on, `action`, `reward`, `terminal`,
    `last`, and `mask` if there are masks.

    Attributes:
        starts: The rows that a transition may be drawn from.
    """

    starts: Tensor

    def __init__(
        self,
        spaces: Spaces,
        columns: Mapping[str, np.ndarray],
        n_step: int,
        gamma: float,
        members: int = 1,
        device: torch.device | str = "cpu",
    ) -> None:
        self.cut_returns, self.envs, self.members, self.width = False, 1, members, 1
        self.live_ticks = self.length = self.size = rows = len(columns["last"])
        if spaces.frame_stack > 1:
            first = np.roll(columns["last"], 1)
            age = np.arange(rows) - np.maximum.accumulate(np.arange(rows) * first)
            columns = {**columns, "age": age.clip(max=spaces.frame_stack).astype(np.uint8)}
        self.nbytes = sum(column.nbytes for column in columns.values())
        self.device = roomiest(self.nbytes, torch.device(device))
        self.data = {name: torch.from_numpy(v).to(self.device) for name, v in columns.items()}
        self._set_up(spaces, n_step, gamma)
        self.ticks.fill_(rows)

    @classmethod
    def of(
        cls,
        log: Log,
        n_step: int,
        gamma: float,
        clip_rewards: bool = False,
        needs_next_action: bool = False,
        members: int = 1,
        device: torch.device | str = "cpu",
    ) -> "LoggedRing":
        """No window is drawn that has a step which is held out.

        With `needs_next_action`, nor is one that ends where an episode was cut short.
        """
        columns = {f"frames{index}": frames for index, frames in enumerate(log.frames)}
        columns |= {"action": log.action, "terminal": log.terminal, "last": log.last}
        columns["reward"] = log.reward.clip(-1, 1) if clip_rewards else log.reward
        if log.mask is not None:
            columns["mask"] = log.mask
        ring = cls(log.spaces, columns, n_step, gamma, members, device)
        starts, ends = np.flatnonzero(~log.last), np.flatnonzero(log.last)
        if log.held_out is not None:
            before = np.append(0, log.held_out.cumsum())
            stop = np.minimum(starts + n_step, ends[ends.searchsorted(starts)])
            if not len(starts := starts[before[stop] == before[starts]]):
                raise UserError(
                    f"the data has too few episodes to hold some out with n_step={n_step}. Lower "
                    "it, or add holdout.choose=0 holdout.estimate=0."
                )
        if needs_next_action:
            end = ends[ends.searchsorted(starts)]
            starts = starts[log.terminal[end] | (starts + n_step < end)]
        if not len(starts):
            raise UserError("Sarsa needs the action after each step, and this data holds none.")
        ring.starts = torch.from_numpy(starts).to(ring.device)
        return ring

    def saved_bytes(self) -> int:
        return 0

    def state_dict(self) -> dict[str, Any]:
        return {}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        pass


class Evenly(Sampler):
    """Uniform draws from a `LoggedRing`, with no state of its own for each row or seed."""

    ring: LoggedRing

    def sample(self) -> tuple[Tensor, None]:
        starts, shape = self.ring.starts, (self.ring.members, self.cadence.batch_size)
        return starts.take(torch.randint(len(starts), shape, device=starts.device)), None


class Logged(Sampler):
    """Lets any `sampler` draw from a `LoggedRing`, as if all of it had just been played."""

    ring: LoggedRing

    def __init__(self, sampler: Sampler) -> None:
        super().__init__(capacity=1)  # It adds nothing to the memory that the log takes.
        self.sampler = Evenly() if type(sampler) is Uniform else sampler

    def plan(self, cadence: Cadence, envs: int) -> int:
        self.cadence = Cadence(cadence.batch_size, cadence.steps_per_update)
        self.sampler.plan(self.cadence, 1)
        return self.capacity

    def attach(self, ring: Ring) -> None:
        super().attach(ring)
        self.sampler.attach(ring)
        nn.Module.to(self.sampler, ring.device)
        for part in self.ring.starts.split(_ROWS_AT_ONCE):
            rows = part.expand(ring.members, -1)
            valid = torch.ones_like(rows, dtype=torch.bool)
            self.sampler.admit(Rows(rows, valid), Rows(rows[:, :0], valid[:, :0]))

    def sample(self) -> tuple[Tensor, Tensor | None]:
        return self.sampler.sample()

    def reprioritize(self, rows: Tensor, priorities: Tensor) -> None:
        self.sampler.reprioritize(rows, priorities)

    def advance(self, clock: Clock) -> None:
        # A row of the log is a tick of one env, and the run's steps come after them all.
        self.sampler.advance(replace(clock, ticks=self.ring.length + clock.steps))

    def updates_earned(self, clock: Clock) -> int:
        return int(clock.steps // self.cadence.steps_per_update)

    def metrics(self) -> dict[str, float]:
        return self.sampler.metrics()
