"""What a policy remembers between calls, and which of its callers that belongs to."""

import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from dqn.acting import Stepper
from dqn.common.errors import UserError


@dataclass
class Remembered:
    """One caller's episode of `act`, and its episodes of `act_batch`.

    In a team, each of the `agents` has a policy with an episode of its own.
    """

    single: Stepper
    first: np.ndarray = field(default_factory=lambda: np.ones(1, bool))
    rows: Stepper | None = None
    agents: dict[Any, Any] = field(default_factory=dict)


class OneCaller:
    """One episode at a time, whichever thread asks."""

    def __init__(self, remembered: Remembered) -> None:
        self._remembered = remembered

    def start(self, remembered: Remembered) -> None:
        self._remembered = remembered

    def current(self, blank: Callable[[], Remembered]) -> Remembered:
        return self._remembered


class _Thread(threading.local):
    remembered: Remembered | None = None
    # If this thread began without a reset, how many there had been.
    resets: int | None = None


class ThreadCallers:
    """An episode for each thread.

    A thread that has never called `reset` may mean to go on with another thread's episode, or to
    have its own reset by another. So it is served only while it is the sole user of the policy.
    """

    def __init__(self, remembered: Remembered | None = None) -> None:
        self._thread, self._lock = _Thread(), threading.Lock()
        self._resets, self._in_use = 0, False
        self._handed_on = remembered

    def start(self, remembered: Remembered) -> None:
        with self._lock:
            self._resets, self._handed_on = self._resets + 1, None
        self._thread.remembered, self._thread.resets = remembered, None

    def current(self, blank: Callable[[], Remembered]) -> Remembered:
        thread = self._thread
        with self._lock:
            if thread.remembered is None and not self._in_use:
                thread.remembered, thread.resets = self._handed_on or blank(), self._resets
            if thread.remembered is None or thread.resets not in (None, self._resets):
                raise UserError(
                    "this agent remembers its episode, and another thread uses it too. Each thread "
                    "has its own episode, once it has called reset(). For an episode that passes "
                    "from thread to thread, act with policy.episode()."
                )
            self._in_use = True
        return thread.remembered

    def __reduce__(self) -> tuple[type["ThreadCallers"], tuple[Remembered | None]]:
        """A deep or pickled copy goes on from the episode of the thread that makes it."""
        return ThreadCallers, (self._thread.remembered or self._handed_on,)
