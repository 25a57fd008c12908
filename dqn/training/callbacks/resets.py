"""Periodic resets (Nikishin et al., 2022), with BBF's shrink and perturb for the early layers."""

from collections.abc import Sequence
from typing import Any

from dqn.common.checks import Count, CountOrZero, Fraction, checked
from dqn.schedules import Linear
from dqn.training.callbacks.base import Callback
from dqn.training.live_run import LiveRun


class Resets(Callback):
    """Resets layers at the steps at which a schedule with the same `every` and `after` restarts.

    Args:
        every: The steps between resets. There is none unless as many are left to recover in.
        after: The step from which they are counted.
        fresh: The layers that start afresh, by the names that `Learner.reset_layers` takes.
        shrunk: Those that keep a share of their weights.
        keep: That share. The rest is fresh.
    """

    @checked
    def __init__(
        self,
        every: Count,
        after: CountOrZero = 0,
        fresh: Sequence[str] = ("head",),
        shrunk: Sequence[str] = (),
        keep: Fraction = 0.5,
    ) -> None:
        self.fresh, self.shrunk, self.keep = fresh, shrunk, keep
        self._cycles, self._cycle = Linear(0, 1, every=every, after=after), 0

    def on_start(self, run: LiveRun) -> None:
        for name in (*self.fresh, *self.shrunk):
            run.learner.surgery.layer(name)  # A wrong name is refused now, and not hours later.

    def on_tick(self, run: LiveRun) -> None:
        if (cycle := self._cycles.cycle(run.loop.clock)) > self._cycle:
            self._cycle = cycle
            run.learner.reset_layers(*self.fresh)
            run.learner.reset_layers(*self.shrunk, keep=self.keep)

    def state_dict(self) -> dict[str, Any]:
        return {"cycle": self._cycle}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._cycle = state["cycle"]
