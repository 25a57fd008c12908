"""From the rows that a sampler drew to the batch that a learner gets."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from dqn.acting import State, Timestep
from dqn.data import Log
from dqn.replay.batch import Batch, Window
from dqn.replay.n_step import n_step_return
from dqn.replay.steps import Steps
from dqn.replay.storage.ring import Ring
from dqn.schedules import Scheduled, ScheduleLike
from dqn.values import ActionValues


class Needs(NamedTuple):
    """What a learner's parts ask of its batches.

    Attributes:
        window_steps: How many steps `Batch.window` must hold.
        return_in_window: Transitions have one step, and the window holds the n of a return.
        on_policy: No return is cut where the agent explored, since that is to be learnt too.
        next_obs: Whether anything reads them.
    """

    window_steps: int = 0
    return_in_window: bool = False
    on_policy: bool = False
    next_obs: bool = True


class Transform(nn.Module):
    """Changes stored steps on their way into a batch, as hindsight does.

    Attributes:
        on_host: Whether it does work that no graph can hold, such as calling the env. Reading then
            runs before each update, and the rest of the update stays in its graph.
    """

    on_host = False

    def attach(self, ring: Ring) -> None:
        """Make the buffers that depend on the ring. They are moved to its device after."""
        self.ring = ring

    def note(self, step: Timestep) -> dict[str, Tensor]:
        """Its own columns' values [envs, ...] for the tick that is about to be stored."""
        return {}

    def note_log(self, log: Log) -> dict[str, Tensor]:
        """Its own columns [rows, ...] for a ring that holds `log`, in the place of `note`."""
        return {}

    def forward(self, steps: Steps) -> Steps:
        """Windows [B, T], with whatever columns it replaces."""
        raise NotImplementedError

    def on_sequences(self, steps: Steps) -> Steps:
        """The same for a memory's sequences [B, T], in which every episode counts.

        In a window, only that of the first step does.
        """
        return self(steps)


class Reader(nn.Module):
    """Reads the window that follows each row, transforms it, and sums it into a transition.

    Args:
        n_step: How many steps a return covers, or a schedule.
        gamma: The discount, or a schedule.
        cut_returns: Ends a return before an action that was not greedy (Watkins, 1989).
        transforms: Applied to each window in turn.

    Attributes:
        length: How many of an env's rows in a row are drawn as one.
        burn_in: How many steps before those it reads.
        lookahead: How many steps after a row it reads.
    """

    length, burn_in = 1, 0

    def __init__(
        self,
        n_step: ScheduleLike = 1,
        gamma: ScheduleLike = 0.99,
        cut_returns: bool = False,
        transforms: Sequence[Transform] = (),
    ) -> None:
        super().__init__()
        self.n_step = Scheduled("n_step", n_step, low=1)
        self.gamma = Scheduled("gamma", gamma, high=1, origin=1)
        self.longest = round(self.n_step.highest)
        self.cut_returns = cut_returns and self.longest > 1
        self.transforms: Any = nn.ModuleList(transforms)
        self.powers = nn.Buffer(torch.zeros(self.longest + 1), persistent=False)
        self.at_n = nn.Buffer(torch.zeros(self.longest, dtype=torch.bool), persistent=False)
        self._followed: tuple[int, float] | None = None
        self.follow_schedules()
        self.plan(Needs())

    @property
    def on_host(self) -> bool:
        return any(transform.on_host for transform in self.transforms)

    def plan(self, needs: Needs) -> None:
        self.cut_returns &= not needs.on_policy
        self.lookahead = max(self.longest, needs.window_steps)
        self._needs = needs

    def of_rollouts(self, ticks: int) -> "Reader":
        """The reader for a learner that passes over rollouts of so many ticks."""
        return self

    def attach(self, ring: Ring) -> None:
        """Make the buffers that depend on the ring. They are moved to its device after."""
        self.ring = ring
        for transform in self.transforms:
            transform.attach(ring)

    def follow_schedules(self) -> None:
        n_step, gamma = present = round(self.n_step.number), self.gamma.number
        if present != self._followed:
            self._followed = present
            self.powers.copy_(gamma ** torch.arange(self.longest + 1).double())
            self.at_n.copy_(torch.arange(1, self.longest + 1) == n_step)

    def note(
        self, step: Timestep, action: Tensor, values: ActionValues, state: State
    ) -> dict[str, Tensor]:
        """Its own columns' values [envs, ...] for a tick, on which the agent came with `state`."""
        columns = {}
        if self.cut_returns:
            columns["explored"] = ~values.is_best(action, step.mask)
        for transform in self.transforms:
            columns |= transform.note(step)
        return columns

    def note_log(self, log: Log) -> dict[str, Tensor]:
        """Its own columns [rows, ...] for a ring that holds `log`, in the place of `note`."""
        return {name: x for each in self.transforms for name, x in each.note_log(log).items()}

    def read(self, rows: Tensor, transformed: bool = True) -> Any:
        """The batch for `rows` [B], with raw stacked frames as its observations."""
        steps = Steps(self.ring, self.ring.around(rows, 0, self.lookahead + 1))
        for transform in self.transforms if transformed else ():
            steps = transform(steps)
        return self.batch(steps, Steps.stacks)

    def batch(self, steps: Steps, observe: Callable[[Steps], Any]) -> Batch:
        """The transitions that start the windows `steps`, whose observations `observe` reads."""
        needs, now = self._needs, steps.at(0)
        if self.longest == 1 or needs.return_in_window:
            then = steps.at(1)
            reward, discount = then["reward"], then["discount"] * self.powers[1]
        else:
            later = steps.between(1, self.longest + 1)
            reward, discount, last = self._summed(later)
            then = later.at(last)
        size = self.lookahead if needs.return_in_window else needs.window_steps
        return Batch(
            obs=observe(now),
            action=now["action"],
            reward=reward,
            discount=discount,
            next_obs=observe(then) if needs.next_obs else None,
            next_action=then["action"],
            mask=now.get("mask"),
            next_mask=then.get("mask"),
            extras=now.extras(),
            window=self._window(steps, size, observe) if size else None,
        )

    def _summed(self, later: Steps) -> tuple[Tensor, Tensor, Tensor]:
        cut = later["last"]
        if self.cut_returns and "explored" in later:  # A log does not tell.
            cut = cut | later["explored"]
        if not self.n_step.is_constant:
            cut = cut | self.at_n
        return n_step_return(later["reward"], later["discount"], cut, self.powers)

    def _window(self, steps: Steps, size: int, observe: Callable[[Steps], Any]) -> Window:
        seen, later = steps.between(0, size + 1), steps.between(1, size + 1)
        ended = functional.pad(later["last"][:, :-1].cumsum(1), (1, 0))
        return Window(
            obs=observe(seen),
            action=seen["action"],
            mask=seen.get("mask"),
            extras=seen.extras(),
            reward=later["reward"],
            discount=later["discount"] * self.powers[1],
            valid=ended == 0,
            reach=self._summed(steps.between(1, self.longest + 1))[2] + 1,
        )
