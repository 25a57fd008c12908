"""Turns Ctrl-C and SIGTERM into a request to stop at the next safe point."""

import signal
import threading
import time
from types import FrameType
from typing import Any, Self

# A wrapper such as `timeout` passes one Ctrl-C on twice.
SECONDS_OF_ONE_PRESS = 1.0


class Stopped(SystemExit):
    """Training was asked to stop. The exit status is the one the signal would have given."""

    def __init__(self, signal_number: int) -> None:
        super().__init__(128 + signal_number)


class StopRequests:
    """A second Ctrl-C interrupts at once, which leaves the last checkpoint in place."""

    def __init__(self) -> None:
        self._received: int | None = None
        self._received_at = 0.0
        self._previous: dict[int, Any] = {}

    def __enter__(self) -> Self:
        numbers = [signal.SIGINT, signal.SIGTERM]
        # A closing terminal, unless under nohup.
        if hasattr(signal, "SIGHUP") and signal.getsignal(signal.SIGHUP) == signal.SIG_DFL:
            numbers.append(signal.SIGHUP)
        if threading.current_thread() is threading.main_thread():
            self._previous = {number: signal.signal(number, self._receive) for number in numbers}
        return self

    def __exit__(self, *exception: object) -> None:
        for number, handler in self._previous.items():
            signal.signal(number, handler)

    def _receive(self, number: int, frame: FrameType | None) -> None:
        if self._received is None:
            self._received, self._received_at = number, time.monotonic()
        elif (
            number == signal.SIGINT and time.monotonic() - self._received_at > SECONDS_OF_ONE_PRESS
        ):
            raise KeyboardInterrupt

    def check(self) -> None:
        if self._received is not None:
            raise Stopped(self._received)
