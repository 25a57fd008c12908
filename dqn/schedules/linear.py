"""Numbers that follow the clock."""

import inspect
import math
from collections.abc import Callable, Iterator
from typing import Any, Literal, Self

import torch
from pydantic import ValidationError
from torch import Tensor, nn

from dqn.common.checks import checked, explain
from dqn.common.duration import Duration
from dqn.common.errors import UserError
from dqn.schedules.clock import Clock

Schedule = Callable[[Clock], float]


ScheduleLike = float | dict[str, Any] | Schedule

_WARM_UP = 0.1  # of the steps that a new plan has left


class Linear:
    """Holds `start` for `after` steps, moves to `end` in a straight line `over` more, and stays.

    Args:
        over: By default, as long as `every`, or else the whole run.
        shape: With `geometric`, the line is straight on a log scale.
        every: The move starts again after so many steps, unless this is 0.
        until: It starts again only if `every` more steps fit before this one.

    Attributes:
        origin: It is the distance from this that moves geometrically.
    """

    origin = 0.0

    @checked
    def __init__(
        self,
        start: float,
        end: float,
        over: float | str | None = None,
        after: float | str = 0,
        shape: Literal["linear", "geometric"] = "linear",
        every: float | str = 0,
        until: float | str = "100%",
    ) -> None:
        self.start, self.end, self.shape = start, end, shape
        self.every, self.until = Duration(every), Duration(until)
        self.over = Duration((every or "100%") if over is None else over)
        self.after = Duration(after)

    def __call__(self, clock: Clock) -> float:
        after = self.after.steps(clock.total_steps)
        if (elapsed := clock.steps - after) < 0:
            return self.start
        elapsed -= self.cycle(clock) * self.every.steps(clock.total_steps)
        length = self.over.steps(clock.total_steps)
        if elapsed >= length:
            return self.end
        if self.shape == "geometric":
            first, last = self.start - self.origin, self.end - self.origin
            return self.origin + first * (last / first) ** (elapsed / length)
        return self.start + (self.end - self.start) * elapsed / length

    def cycle(self, clock: Clock) -> int:
        """How often the move has started again."""
        if not (period := self.every.steps(clock.total_steps)):
            return 0
        latest = min(clock.steps, self.until.steps(clock.total_steps) - period)
        return max(0, (latest - self.after.steps(clock.total_steps)) // period)


class Scheduled(nn.Module):
    """A scheduled number, kept in a tensor so that a captured graph sees it change.

    When a resume changes `total_steps`, it goes on from where it is, and never goes back.

    Args:
        name: Its key in the config, for messages and logs.
        schedule: A number, the arguments of `Linear`, or a function of the clock.
        low: The least that it may be.
        high: The most that it may be.
        origin: As for `Linear`.
    """

    def __init__(
        self,
        name: str,
        schedule: ScheduleLike,
        low: float = 0,
        high: float = math.inf,
        origin: float = 0,
    ) -> None:
        super().__init__()
        if not callable(schedule):
            schedule = linear_schedule(name, schedule, low, high, origin)
        self.name, self.schedule = name, schedule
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
        # One that starts again every so many steps keeps its beat in a longer plan.
        line = self.schedule
        repeats = isinstance(line, Linear) and line.every.amount and not line.every.is_share
        return float(line(clock if repeats else clock.paced()))

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        # A part may hold this very tensor, so a move to another device must not replace it.
        if (moved := fn(self.tensor)) is not self.tensor:
            torch.utils.swap_tensors(self.tensor, moved)
        return self


class LearningRate(Scheduled):
    """A rate that has fallen to 0 cannot stay there, so it glides to a new plan's schedule."""

    def at(self, clock: Clock) -> float:
        planned = float(self.schedule(clock))
        if clock.earlier is None or (left := 1 - clock.share_of_plan / _WARM_UP) <= 0:
            return planned
        gap = self.at(clock.earlier) - self.schedule(Clock(clock.total_steps, clock.earlier.steps))
        return max(0.0, planned + left * gap)


def schedules_in(part: object) -> Iterator[Scheduled]:
    """Those that `part` holds, itself or in any module of its own."""
    held = [part] if isinstance(part, nn.Module) else getattr(part, "__dict__", {}).values()
    modules = (inner for each in held if isinstance(each, nn.Module) for inner in each.modules())
    return (module for module in modules if isinstance(module, Scheduled))


def linear_schedule(
    name: str,
    value: float | dict[str, Any],
    low: float = 0,
    high: float = math.inf,
    origin: float = 0,
) -> Linear:
    """What `value` stands for in a config, once checked. The arguments are as for `Scheduled`."""
    given: dict[Any, Any] = value if isinstance(value, dict) else {"start": value, "end": value}
    try:
        line = Linear(**{str(key): each for key, each in given.items()})
    except ValidationError as error:
        known = tuple(f"{name}.{key}" for key in inspect.signature(Linear).parameters)
        raise UserError(explain(error, name, known)) from None
    except UserError as error:
        raise UserError(f"{name}: {error}") from None
    for number in (line.start, line.end):
        if not low <= number <= high:
            raise UserError(f"{name}={number} is impossible: it must be from {low} to {high}.")
    if line.shape == "geometric" and (line.start - origin) * (line.end - origin) <= 0:
        raise UserError(f"{name} is geometric, so it can neither reach nor cross {origin:g}.")
    line.origin = origin
    return line
