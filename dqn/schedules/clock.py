"""The run's clock."""

from dataclasses import dataclass
from itertools import pairwise


@dataclass
class Clock:
    """Where a run stands.

    Attributes:
        total_steps: The steps that are planned.
        steps: Agent steps summed over envs. An env's reset is not a step.
        ticks: Steps of the batch of envs.
        earlier: If a resume has changed `total_steps`, the clock as it stood until then.
    """

    total_steps: int
    steps: int = 0
    ticks: int = 0
    earlier: "Clock | None" = None

    @property
    def share_of_plan(self) -> float:
        """How much is done of the steps that were left when `total_steps` was set, from 0 to 1."""
        start = self.earlier.steps if self.earlier else 0
        return min(1.0, max(0, self.steps - start) / max(1, self.total_steps - start))

    @property
    def progress(self) -> float:
        """From 0 to 1. A new plan spreads what is left of it over the steps that are left."""
        done = self.earlier.progress if self.earlier else 0.0
        return done + (1 - done) * self.share_of_plan

    def paced(self) -> "Clock":
        """A clock with these steps, on which a share of the run follows `progress`."""
        if self.earlier is None:
            return self
        return Clock(round(self.steps / self.progress), self.steps, self.ticks)

    def plans(self) -> list[tuple[int, int]]:
        """Each `total_steps` that the run has had, with the step at which it was set."""
        if self.earlier is None:
            return [(self.total_steps, 0)]
        return [*self.earlier.plans(), (self.total_steps, self.earlier.steps)]

    def follow_on_from(self, plans: list[tuple[int, int]]) -> None:
        """Take in a checkpoint's `plans`, once `steps` is as it was there."""
        self.earlier = None
        for (total, _), (new_total, step) in pairwise([*plans, (self.total_steps, self.steps)]):
            if step and new_total != total:
                self.earlier = Clock(total, step, earlier=self.earlier)
