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
    """A scheduled number, kept in a tensor so that a captured graph sees it change."""

    def __init__(
        self, name: str, schedule: ScheduleLike, low: float = 0, high: float = math.inf
    ) -> None:
        super().__init__()
        self.schedule = schedule if callable(schedule) else _line(name, schedule, low, high)
        self.number = float(self.schedule(Clock(total_steps=1)))
        self.tensor = nn.Buffer(torch.tensor(self.number), persistent=False)

    def advance(self, clock: Clock) -> None:
        number = float(self.schedule(clock))
        if number != self.number:
            self.number = number
            self.tensor.fill_(number)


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
