"""Numbers that follow the clock."""

import math
from collections.abc import Callable
from typing import Any

import torch
from pydantic import ValidationError
from torch import nn

from dqn.common.checks import checked, explain
from dqn.common.duration import Duration
from dqn.common.errors import UserError
from dqn.schedules.clock import Clock

Schedule = Callable[[Clock], float]


ScheduleLike = float | dict[str, Any] | Schedule

_WARM_UP = 0.1  # of the steps that a new plan has left


class Linear:
    """Holds `start` for `after` steps, moves to `end` in a straight line `over` more, and stays."""

    @checked
    def __init__(
        self, start: float, end: float, over: float | str = "100%", after: float | str = 0
    ) -> None:
        self.start, self.end = start, end
        self.over, self.after = Duration(over), Duration(after)

    def __call__(self, clock: Clock) -> float:
        elapsed = clock.steps - self.after.steps(clock.total_steps)
        if elapsed < 0:
            return self.start
        length = self.over.steps(clock.total_steps)
        if elapsed >= length:
            return self.end
        return self.start + (self.end - self.start) * elapsed / length


class Scheduled(nn.Module):
    """A scheduled number, kept in a tensor so that a captured graph sees it change.

    When a resume changes `total_steps`, it goes on from where it is, and never goes back.
    """

    def __init__(
        self, name: str, schedule: ScheduleLike, low: float = 0, high: float = math.inf
    ) -> None:
        super().__init__()
        self.schedule = schedule if callable(schedule) else _line(name, schedule, low, high)
        self.number = float(self.schedule(Clock(total_steps=1)))
        self.tensor = nn.Buffer(torch.tensor(self.number), persistent=False)

    @property
    def is_constant(self) -> bool:
        return type(line := self.schedule) is Linear and line.start == line.end

    @property
    def highest(self) -> float:
        """The most that it can reach, which its schedule must declare by `start` and `end`."""
        line: Any = self.schedule
        return float(max(line.start, line.end))

    def advance(self, clock: Clock) -> None:
        number = self.at(clock)
        if number != self.number:
            self.number = number
            self.tensor.fill_(number)

    def at(self, clock: Clock) -> float:
        """Its value when the run stands at `clock`."""
        return float(self.schedule(clock.paced()))


class LearningRate(Scheduled):
    """A rate that has fallen to 0 cannot stay there, so it glides to a new plan's schedule."""

    def at(self, clock: Clock) -> float:
        planned = float(self.schedule(clock))
        if clock.earlier is None or (left := 1 - clock.share_of_plan / _WARM_UP) <= 0:
            return planned
        gap = self.at(clock.earlier) - self.schedule(Clock(clock.total_steps, clock.earlier.steps))
        return max(0.0, planned + left * gap)


def _line(name: str, value: float | dict[str, Any], low: float, high: float) -> Linear:
    try:
        line = Linear(**value) if isinstance(value, dict) else Linear(start=value, end=value)
    except ValidationError as error:
        known = tuple(f"{name}.{key}" for key in ("start", "end", "over", "after"))
        raise UserError(explain(error, name, known)) from None
    except UserError as error:
        raise UserError(f"{name}: {error}") from None
    for number in (line.start, line.end):
        if not low <= number <= high:
            raise UserError(f"{name}={number} is impossible: it must be from {low} to {high}.")
    return line
