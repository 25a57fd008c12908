"""The run as callbacks see it, and the way that events reach them."""

import contextlib
import copy
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from dqn.common.errors import UserError, suggestion
from dqn.learners import Learner
from dqn.training.callbacks.base import EVENTS, Callback
from dqn.training.callbacks.isolation import Isolation
from dqn.training.callbacks.state import restored_state, stored_state
from dqn.training.console import say
from dqn.training.loop import Loop
from dqn.training.signals import StopRequests

OURS = "dqn."  # starts the names of the callbacks that every run has


class LiveRun:
    """A run in training: the first argument of every method of a `Callback`.

    Attributes:
        member: The index of the seed that the present event is about, or None if it is about all.
        stopped_by: The name of the callback that asked to stop, if one has.
        error: What interrupted the run, or made it fail. None while all is well.
        loop: The training loop, with the envs.
    """

    def __init__(
        self, loop: Loop, callbacks: Mapping[str, Any], path: Callable[[], Path] = Path.cwd
    ) -> None:
        self.loop, self._callbacks, self._path = loop, callbacks, path
        self.member: int | None = None
        self.stopped_by: str | None = None
        self.error: BaseException | None = None
        self.signals = StopRequests()
        self._listeners = {event: _listeners(callbacks, event) for event in EVENTS}
        self._listeners["on_end"].reverse()
        self._logged: list[dict[str, list[float]]] = [{} for _ in loop.envs.seeds]  # sum, count
        self._scalars: dict[str, float] | None = None  # those that are on their way to `on_log`
        self._states: dict[str, Any] = {}
        self._isolation = Isolation(loop)
        self._started = time.monotonic()

    @property
    def path(self) -> Path:
        """The run folder. With several seeds, it holds `seed_0` and the others."""
        return self._path()

    @property
    def step(self) -> int:
        """The env steps made so far, for each seed."""
        return self.loop.clock.steps

    @property
    def total_steps(self) -> int:
        """The steps that are planned."""
        return self.loop.clock.total_steps

    @property
    def updates(self) -> int:
        """The updates made so far."""
        return self.loop.learner.updates

    @property
    def learner(self) -> Learner:
        """The agent. With several seeds, each weight of its `network` has a first axis of seeds."""
        return self.loop.learner

    @property
    def seeds(self) -> list[int]:
        """The seed of each member."""
        return self.loop.envs.seeds

    @property
    def finished(self) -> bool:
        """Whether training has made all its steps, or a callback has stopped it."""
        return self.stopped_by is not None or self.loop.finished

    @property
    def wall_seconds(self) -> float:
        """The time spent on the run, before any resume too."""
        return time.monotonic() - self._started

    def log(self, name: str, value: Any) -> None:
        """Add a figure to TensorBoard, and to what `on_log` gets.

        In `on_evaluation` and `on_log` it is written at the present step. Anywhere else, the mean
        of the values given is written every `log_every` steps.

        Args:
            name: The tag, such as "train/stock".
            value: A number. In an event that is about all seeds, it may be one for each, [seeds].
        """
        if self.member is None:
            values = value.tolist() if hasattr(value, "tolist") else value
            for member, own in enumerate(np.broadcast_to(values, len(self._logged))):
                self._add(member, name, float(own))
        elif self._scalars is None:
            self._add(self.member, name, float(value))
        else:
            self._scalars[name] = float(value)

    def check(self) -> None:
        """Raise if the run has been interrupted or has failed. Long work calls this often."""
        if self.error is not None:
            raise self.error
        self.signals.check()

    def _add(self, member: int, name: str, value: float) -> None:
        totals = self._logged[member].setdefault(name, [0.0, 0])
        totals[0] += value
        totals[1] += 1

    # The rest serves the trainer and the callbacks that every run has.

    def take_logged(self, member: int) -> dict[str, float]:
        """The means of what `log` was given since the last call."""
        logged, self._logged[member] = self._logged[member], {}
        return {name: total / count for name, (total, count) in logged.items()}

    def report(self, member: int, scalars: dict[str, float], evaluation: Any = None) -> None:
        """Hand `scalars` to `on_log`, after `on_evaluation` if they come from an evaluation."""
        self.member, self._scalars = member, scalars
        step = self.step if evaluation is None else evaluation.step
        if evaluation is not None:
            self.emit("on_evaluation", evaluation, is_late=step < self.step)
        self.emit("on_log", step, scalars, is_late=step < self.step)
        self.member = self._scalars = None

    def listens_to(self, event: str) -> bool:
        """Whether any callback has a method for `event`."""
        return bool(self._listeners[event])

    def is_watched_at(self, *events: str) -> bool:
        """Whether a callback may look at the agent in any of `events`, as a user's always may."""
        return any(self._watches(name) for event in events for name, _ in self._listeners[event])

    def _watches(self, name: str) -> bool:
        return not name.startswith(OURS) or getattr(self._callbacks[name], "watches", False)

    def emit(self, event: str, *arguments: Any, is_late: bool = False) -> None:
        """Call every listener. An error waits for `check`, so that a checkpoint can be exact.

        An event that `is_late` is about earlier weights, and would mislead those that watch.
        """
        for name, method in self._listeners[event]:
            if is_late and self._watches(name):
                continue
            try:
                if name.startswith(OURS):
                    stop = method(self, *arguments)
                else:
                    with self._isolation.around(name, event):
                        stop = method(self, *arguments)
                if stop and not self.finished:
                    self.stopped_by = name
            except BaseException as error:
                if self.signals.given_up and event != "on_end":
                    raise
                self.fail(error)

    def fail(self, error: BaseException) -> None:
        """Keep the first error. A real one counts for more than an interrupt."""
        if self.error is None or (
            isinstance(error, Exception) and not isinstance(self.error, Exception)
        ):
            self.error = error

    def state_dict(self) -> dict[str, Any]:
        """All that a checkpoint holds."""
        for name, callback in self._callbacks.items():
            if not hasattr(callback, "state_dict"):
                continue
            if name.startswith(OURS):
                self._states[name] = callback.state_dict()
                continue
            try:
                self._states[name] = stored_state(f"the callback {name!r}", callback)
            except Exception as error:  # The agent is worth saving without it.
                say(f"The callback {name!r} keeps its earlier state in this checkpoint: {error!r}")
        return {
            "loop": self.loop.state_dict(),
            "callbacks": dict(self._states),
            "stopped_by": self.stopped_by,
            "total_steps": self.total_steps,
            "wall_seconds": self.wall_seconds,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Go back to a checkpoint. A stop holds while its callback and `total_steps` stay."""
        self.loop.load_state_dict(state["loop"])
        self._started = time.monotonic() - state["wall_seconds"]
        if state["stopped_by"] in self._callbacks and state["total_steps"] == self.total_steps:
            self.stopped_by = state["stopped_by"]
        # The state of a callback that is left out this time is kept for the next.
        self._states = copy.deepcopy(state["callbacks"])  # or it would keep the file open
        for name, own in self._states.items():
            if hasattr(self._callbacks.get(name), "load_state_dict"):
                self._callbacks[name].load_state_dict(restored_state(own))


def check_callback(name: str, callback: Any) -> None:
    """Refuse a user's callback that would silently do nothing, or could not be saved."""
    if name.startswith(OURS):
        raise UserError(f"the name of the callback {name!r} must not start with {OURS!r}.")
    methods = [key for key in dir(callback) if key.startswith("on_")]
    for key in methods:
        if key not in EVENTS and callable(getattr(callback, key)):
            hint = suggestion(key, EVENTS) or f" The events are {', '.join(EVENTS)}."
            raise UserError(f"the callback {name!r} has a method {key}, which is no event.{hint}")
    if not set(methods) & set(EVENTS):
        raise UserError(f"the callback {name!r} has none of the methods {', '.join(EVENTS)}.")
    if hasattr(callback, "state_dict") != hasattr(callback, "load_state_dict"):
        raise UserError(f"the callback {name!r} needs both state_dict and load_state_dict.")
    if hasattr(callback, "state_dict"):
        with contextlib.suppress(AttributeError):  # It may get its state in `on_start`.
            stored_state(f"the callback {name!r}", callback)


def _listeners(callbacks: Mapping[str, Any], event: str) -> list[tuple[str, Callable[..., Any]]]:
    methods = ((name, getattr(callback, event, None)) for name, callback in callbacks.items())
    empty = getattr(Callback, event)
    return [(name, m) for name, m in methods if m and getattr(m, "__func__", None) is not empty]
