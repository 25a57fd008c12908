"""A log as a replay that is filled already. It is never written to, and no checkpoint holds it."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from dqn.common.errors import UserError
from dqn.data import Log
from dqn.replay.reader import Needs, Reader
from dqn.replay.replay import Replay
from dqn.replay.sampling.samplers import Cadence, Sampler, Uniform
from dqn.replay.steps import EXTRAS
from dqn.replay.storage.ring import Ring, Rows
from dqn.replay.storage.room import roomiest
from dqn.schedules import Clock

SURPRISE = "ending_surprise"  # among a batch's extras: 1 if the step terminated, less its chance
_ROWS_AT_ONCE = 2**14  # A sum tree's work space grows with the rows that it takes in one call.


class LoggedRing(Ring):
    """A ring of one env over a log's episodes, which all seeds share. On the host it copies little.

    Args:
        log: The data.
        lookahead: How many steps after a row are read. None of them is ever one that is held out.
        members: The number of seeds.
        device: Where it is kept, if it fits there.
        clip_rewards: Clips them to ±1.
        needs_next_action: Draws no window that ends where an episode was cut short.

    Attributes:
        starts: The rows that a transition may be drawn from.
    """

    def __init__(
        self,
        log: Log,
        lookahead: int = 1,
        members: int = 1,
        device: torch.device | str = "cpu",
        clip_rewards: bool = False,
        needs_next_action: bool = False,
    ) -> None:
        self.envs, self.members, self.width = 1, members, 1
        self.live_ticks = self.length = self.size = len(log)
        columns = _columns(log, clip_rewards)
        self.nbytes = sum(column.nbytes for column in columns.values())
        self.device = roomiest(self.nbytes, torch.device(device))
        self.data = {name: torch.from_numpy(v).to(self.device) for name, v in columns.items()}
        self._set_up(log.spaces, lookahead)
        self.ticks.fill_(len(log))
        self.starts = torch.from_numpy(_starts(log, lookahead, needs_next_action)).to(self.device)

    def saved_bytes(self) -> int:
        return 0

    def state_dict(self) -> dict[str, Any]:
        return {}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        pass


def _columns(log: Log, clip_rewards: bool) -> dict[str, np.ndarray]:
    columns = {f"frames{index}": frames for index, frames in enumerate(log.frames)}
    columns |= {"action": log.action, "discount": (~log.terminal).astype("f"), "last": log.last}
    if log.passed is not None:
        columns["discount"][log.passed] *= -1
    columns["reward"] = log.reward.clip(-1, 1) if clip_rewards else log.reward
    if log.mask is not None:
        columns["mask"] = log.mask
    if log.ending_chance is not None:
        columns[EXTRAS + SURPRISE] = np.roll(log.terminal, -1) - log.ending_chance
    if (stack := log.spaces.frame_stack) > 1:
        rows = np.arange(len(log))
        age = rows - np.maximum.accumulate(rows * log.first)
        columns["age"] = age.clip(max=stack).astype(np.uint8)
    return columns


def _starts(log: Log, lookahead: int, needs_next_action: bool) -> np.ndarray:
    starts, ends = np.flatnonzero(~log.last), np.flatnonzero(log.last)
    if log.held_out is not None:
        before = np.append(0, log.held_out.cumsum())
        stop = np.minimum(starts + lookahead, ends[ends.searchsorted(starts)])
        if not len(starts := starts[before[stop] == before[starts]]):
            raise UserError(
                f"the data has too few episodes to hold some out with n_step={lookahead}. Lower "
                "it, or add holdout.choose=0 holdout.estimate=0."
            )
    if needs_next_action:
        end = ends[ends.searchsorted(starts)]
        starts = starts[log.terminal[end] | (starts + lookahead < end)]
    if not len(starts):
        raise UserError("Sarsa needs the action after each step, and this data holds none.")
    return starts


MakeData = Callable[[int, int, torch.device], LoggedRing]  # from lookahead, members and device


class LogReplay(Replay):
    """Replay from a log. `sampler` wraps any other, which so hears of all rows at once."""

    ring: LoggedRing

    def __init__(
        self, log: Log, make_data: MakeData, sampler: "Logged", cadence: Cadence, reader: Reader
    ) -> None:
        super().__init__(log.spaces, 1, sampler, replace(cadence, warmup_steps=0), reader)
        self.log, self._make_data = log, make_data

    @property
    def has_all_rewards(self) -> bool:
        return False  # Its seeds share one ring.

    def open(self, seeds: int, device: torch.device, needs: Needs) -> None:
        super().open(seeds, device, needs)
        self.ring.data |= self.reader.note_log(self.log)

    def _make_ring(self, seeds: int, device: torch.device) -> LoggedRing:
        self.sampler.plan_reading(self.cadence, 1, self.reader)
        return self._make_data(self.reader.lookahead, seeds, device)


class Evenly(Sampler):
    """Uniform draws from a `LoggedRing`, with no state of its own for each row or seed."""

    starts: Tensor

    def sample(self) -> tuple[Tensor, None]:
        starts, shape = self.starts, (self.ring.members, self.cadence.batch_size)
        return starts.take(torch.randint(len(starts), shape, device=starts.device)), None


class Logged(Sampler):
    """Lets any `sampler` draw from a `LoggedRing`."""

    ring: LoggedRing

    def __init__(self, sampler: Sampler) -> None:
        super().__init__(capacity=1)  # It adds nothing to the memory that the log takes.
        self.sampler = Evenly() if type(sampler) is Uniform else sampler

    def plan(self, cadence: Cadence, envs: int) -> int:
        self.sampler.plan(cadence, envs)
        return super().plan(cadence, envs)

    def attach(self, ring: Ring) -> None:
        super().attach(ring)
        self.sampler.attach(ring)
        nn.Module.to(self.sampler, ring.device)
        starts = self.starts()
        if isinstance(self.sampler, Evenly):
            self.sampler.starts = starts
        for part in starts.split(_ROWS_AT_ONCE):
            rows = part.expand(ring.members, -1)
            valid = torch.ones_like(rows, dtype=torch.bool)
            self.sampler.admit(Rows(rows, valid), Rows(rows[:, :0], valid[:, :0]))

    def starts(self) -> Tensor:
        """The rows among which `sampler` chooses."""
        return self.ring.starts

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
