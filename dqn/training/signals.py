"""Turns Ctrl-C and SIGTERM into a stop at the next safe point, even if an env never answers."""

import contextlib
import os
import signal
import socket
import sys
import threading
import time
from collections.abc import Callable, Iterator
from types import FrameType

from dqn.envs.stepping.calls import env_call_in
from dqn.training.console import in_notebook, say

# A wrapper such as `timeout` passes one Ctrl-C on twice.
SECONDS_OF_ONE_PRESS = 1.0
_SECONDS_FOR_A_STEP = 2.0  # after a signal, before the env is interrupted
_SECONDS_TO_GIVE_WAY = 4.0  # after that; stopping hung workers takes half of it

_handling: list["StopRequests"] = []


class Stopped(SystemExit):
    """SIGTERM or SIGHUP ended training. The exit status is the one the signal would have given."""

    def __init__(self, signal_number: int) -> None:
        super().__init__(128 + signal_number)


class StopRequests:
    """The first signal asks for a stop. A second Ctrl-C interrupts at once, and nothing is saved.

    Python runs a handler only between two of its own instructions, which an env that is stuck in C
    never reaches. So a thread hears of the signal too, and saves the run if the env holds on.
    """

    def __init__(self) -> None:
        self.given_up = False  # a second Ctrl-C has broken in, so the state may be half changed
        self.received: int | None = None  # the first signal that has come
        self._pressed_at: float | None = None
        self._acknowledged = self._nudged = False
        self._saying, self._saving = threading.Lock(), threading.RLock()
        self._over = threading.Event()

    def request(self, number: int) -> None:
        """Stop as if this signal had come. Any thread may call this."""
        self.received = self.received or number

    def check(self) -> None:
        """Raise if a signal has come."""
        if self.received is not None:
            self._acknowledge()
            raise self._error()

    @contextlib.contextmanager
    def handled(self, when_stuck: Callable[[BaseException], None]) -> Iterator[None]:
        """Take the signals over. `when_stuck` saves the run, from another thread."""
        if threading.current_thread() is not threading.main_thread():
            yield  # Only the main thread gets signals.
            return
        numbers = [signal.SIGINT, signal.SIGTERM]
        # A closing terminal, unless under nohup.
        if hasattr(signal, "SIGHUP") and signal.getsignal(signal.SIGHUP) == signal.SIG_DFL:
            numbers.append(signal.SIGHUP)
        listener, bell = socket.socketpair()
        bell.setblocking(False)
        watcher = threading.Thread(
            target=self._watch, args=(listener, numbers, when_stuck), daemon=True
        )
        with listener, bell:
            earlier_bell = signal.set_wakeup_fd(bell.fileno(), warn_on_full_buffer=False)
            self._earlier = {number: signal.signal(number, self._receive) for number in numbers}
            _handling.append(self)
            watcher.start()
            try:
                yield
            finally:
                self._over.set()
                bell.send(b"\0")
                watcher.join()  # first, or a late nudge could reach the earlier handlers
                self._put_back(earlier_bell)

    def _put_back(self, bell: int) -> None:
        _handling.remove(self)
        signal.set_wakeup_fd(bell)
        for number, handler in self._earlier.items():
            signal.signal(number, handler or signal.SIG_DFL)  # None if it was set from C

    def _error(self) -> BaseException:
        number = self.received or signal.SIGINT
        return KeyboardInterrupt() if number == signal.SIGINT else Stopped(number)

    def _acknowledge(self) -> None:
        with self._saying:
            if not self._acknowledged:
                self._acknowledged = True
                say("Stopping and saving. Another Ctrl-C would give that up.")

    def _receive(self, number: int, frame: FrameType | None) -> None:
        self.request(number)
        nudged, self._nudged = self._nudged, False
        if self._pressed_at is None:
            self._pressed_at = time.monotonic()
        again = (
            number == signal.SIGINT and time.monotonic() - self._pressed_at > SECONDS_OF_ONE_PRESS
        )
        if (nudged or again) and env_call_in(frame):
            with self._saving:  # Nothing may move while the watcher saves.
                raise self._error()
        if again and not nudged:
            self.given_up = True
            raise KeyboardInterrupt

    def _watch(
        self,
        listener: socket.socket,
        numbers: list[signal.Signals],
        when_stuck: Callable[[BaseException], None],
    ) -> None:
        while (number := listener.recv(1)[0]) not in numbers:
            if self._over.is_set():
                return
        self.request(number)
        self._acknowledge()
        while True:
            call = present_env_call()
            if self._over.wait(_SECONDS_FOR_A_STEP if call else 0.1):
                return
            if call is None or present_env_call() is not call:
                continue
            say("The env does not answer, so it is interrupted.")
            self._nudge()
            if self._over.wait(_SECONDS_TO_GIVE_WAY):
                return
            with self._saving:
                if present_env_call() is call:
                    self._nudge()  # If the call does return, the handler waits for the save.
                    when_stuck(self._error())
                    self._leave()
                    return

    def _nudge(self) -> None:
        """Have the main thread run the handler again."""
        self._nudged, number = True, self.received or signal.SIGINT
        if hasattr(signal, "pthread_kill"):  # This also breaks off a system call.
            signal.pthread_kill(threading.main_thread().ident or 0, number)
        else:
            signal.raise_signal(number)

    def _leave(self) -> None:
        if self.received == signal.SIGINT and (in_notebook() or hasattr(sys, "ps1")):
            say("The env cannot be interrupted. Restart Python to get rid of it.")
        else:
            os._exit(128 + (self.received or 0))


def present_env_call() -> FrameType | None:
    """The main thread's call of an env, if it is in one."""
    return env_call_in(sys._current_frames().get(threading.main_thread().ident or 0))


def _in_forked_child() -> None:
    """A signal to a process that an env has forked is not meant for the run."""
    while _handling:
        _handling[-1]._put_back(-1)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_in_forked_child)
