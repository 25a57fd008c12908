"""The run's clock, and values that change with it."""

from dqn.schedules.clock import Clock
from dqn.schedules.linear import (
    Linear,
    Schedule,
    Scheduled,
    ScheduleLike,
    linear_schedule,
    schedules_in,
)

__all__ = [
    "Clock",
    "Linear",
    "Schedule",
    "ScheduleLike",
    "Scheduled",
    "linear_schedule",
    "schedules_in",
]
