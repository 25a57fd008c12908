"""Samplers choose rows of the ring, and say how many updates a run has earned."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from dqn.acting import Need, Pairing
from dqn.common.checks import Count, checked
from dqn.replay.reader import Reader
from dqn.replay.storage.ring import Ring, Rows
from dqn.schedules import Clock


@dataclass(frozen=True)
class Cadence:
    """One update of `batch_size` transitions per `steps_per_update` steps, after the warm-up."""

    batch_size: int = 32
    steps_per_update: float = 4
    warmup_steps: int = 0


class Sampler(Pairing, nn.Module):
    """Chooses which stored transitions make up each batch. It is the base of `replay=` options.

    A subclass gives `admit` and `sample`, and keeps its state in buffers, which checkpoints hold.
    It knows a transition by its row number in `self.ring`. Every tensor has a first axis of S
    seeds, and a seed may draw only its own rows. B is `self.cadence.batch_size`.

    Args:
        capacity: How many transitions to keep for each seed.
    """

    capacity_key = "replay.capacity"  # the setting to name if the ring does not fit

    @checked
    def __init__(self, capacity: Count = 100_000) -> None:
        super().__init__()
        self.capacity = capacity

    def plan(self, cadence: Cadence, envs: int) -> int:
        """Take note of the cadence, and return the number of transitions to keep."""
        self.cadence = cadence
        return self.capacity

    def plan_reading(self, cadence: Cadence, envs: int, reader: Reader) -> int:
        """As `plan`, for a sampler that must know how its rows are read."""
        return self.plan(cadence, envs)

    def innermost(self) -> list["Sampler"]:
        """Itself, or the samplers to which it hands the drawing on."""
        inner = [part for part in self.children() if isinstance(part, Sampler)]
        return [each for part in inner for each in part.innermost()] or [self]

    def attach(self, ring: Ring) -> None:
        """Make the buffers that depend on the ring's size. They are moved to its device after."""
        self.ring = ring

    def admit(self, new: Rows, expired: Rows) -> None:
        """Take note of what changed in the ring. This is called at each step of the envs.

        Args:
            new: The `rows` [S, envs] that may be drawn from now on, but only those that are
                `valid` [S, envs]. The others hold an episode's last observation.
            expired: The same for the rows that must not be drawn any more.
        """

    def sample(self) -> tuple[Tensor, Tensor | None]:
        """The rows of one batch [S, B], and the weights of their losses [S, B] or None."""
        raise NotImplementedError

    def reprioritize(self, rows: Tensor, priorities: Tensor) -> None:
        """Take note of the new `priorities` [S, B] of the `rows` [S, B] just learnt from.

        A priority is the size of the row's error, in the head's units.
        """

    def advance(self, clock: Clock) -> None:
        """Work on the host between updates. Any `Scheduled` that it holds has advanced already."""

    def updates_earned(self, clock: Clock) -> int:
        """How many updates the run should have made by now."""
        start = max(self.cadence.warmup_steps, (self.ring.lookahead + 1) * self.ring.envs)
        return max(0, int((clock.steps - start) // self.cadence.steps_per_update))

    def metrics(self) -> dict[str, float]:
        """Figures to log, by name."""
        return {}


def drop(sampler: Sampler, expired: list[Rows]) -> None:
    """Tell `sampler` of rows that expire early, with no new ones to take their place."""
    for rows in expired:
        sampler.admit(rows._replace(valid=torch.zeros_like(rows.valid)), rows)


class Uniform(Sampler):
    """Draws evenly from a queue of the valid rows, so a draw costs the same at any capacity."""

    def attach(self, ring: Ring) -> None:
        super().attach(ring)
        self._length = (ring.live_ticks + 1) * ring.envs + 1
        self.queue = nn.Buffer(torch.zeros(ring.members, self._length, dtype=torch.int64))
        self.head = nn.Buffer(torch.zeros(ring.members, 1, dtype=torch.int64))
        self.tail = nn.Buffer(torch.zeros(ring.members, 1, dtype=torch.int64))

    def admit(self, new: Rows, expired: Rows) -> None:
        count = new.valid.cumsum(1)
        # Invalid rows land on a spare place beyond the tail, which keeps the shapes fixed. They all
        # write 0 there, since on a GPU any one of the writes may be the last.
        places = self.tail + torch.where(new.valid, count - 1, self.ring.envs)
        self.queue.scatter_(1, places % self._length, new.rows * new.valid)
        self.tail.add_(count[:, -1:])
        self.head.add_(expired.valid.sum(1, keepdim=True))

    def sample(self) -> tuple[Tensor, None]:
        head = self.head
        shape = (self.ring.members, self.cadence.batch_size)
        draws = torch.rand(shape, dtype=torch.float64, device=head.device)
        places = draws.mul_(self.tail - head).long().add_(head)
        return self.queue.gather(1, places.remainder_(self._length)), None


class Recent(Sampler):
    """No replay: each transition once, in order, `steps_per_update` rows to a batch."""

    lacks = (Need.STORED_STEPS,)

    def __init__(self) -> None:
        super().__init__()

    def plan(self, cadence: Cadence, envs: int) -> int:
        rows = math.ceil(cadence.steps_per_update)
        self.cadence, self.capacity = Cadence(rows, rows), rows + envs
        return self.capacity

    def attach(self, ring: Ring) -> None:
        super().attach(ring)
        self.upcoming = nn.Buffer(torch.arange(self.cadence.batch_size).repeat(ring.members, 1))

    def sample(self) -> tuple[Tensor, Tensor]:
        ring = self.ring
        rows = ring.from_local(self.upcoming % (ring.length * ring.envs))
        self.upcoming.add_(self.cadence.batch_size)
        return rows, ring.can_start(rows).float()

    def updates_earned(self, clock: Clock) -> int:
        whole_rows = (clock.ticks - self.ring.lookahead) * self.ring.envs
        return max(0, whole_rows // self.cadence.batch_size)
