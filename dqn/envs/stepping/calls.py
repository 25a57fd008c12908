"""Marks the time spent in an env's own code, where a run can be interrupted and still be saved."""

from collections.abc import Callable
from types import FrameType
from typing import Any, TypeVar

Result = TypeVar("Result")


def env_call(function: Callable[..., Result], *arguments: Any) -> Result:
    """Call `function`. The mark is this frame on the stack, so it costs next to nothing."""
    return function(*arguments)


def env_call_in(frame: FrameType | None) -> FrameType | None:
    """The frame of the `env_call` that `frame` runs within, if there is one."""
    while frame is not None and frame.f_code is not env_call.__code__:
        frame = frame.f_back
    return frame
