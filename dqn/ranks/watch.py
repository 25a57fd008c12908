"""Ends a rank that hangs, or waits for one that does. Nothing else can break off a collective."""

import contextlib
import os
import sys
import threading
from collections.abc import Callable, Iterator

from dqn.common.errors import UserError
from dqn.training.signals import present_env_call

TIMEOUT_VARIABLE = "DQN_RANK_TIMEOUT"
_TIMEOUT = 40.0
_BEATS_PER_TIMEOUT = 40
_LONGEST_BEAT = 1.0
_PATIENCE = 1.15  # times the timeout when waiting, so that the rank that is the cause ends first


class Watch:
    """Leaves the process once no collective has finished for the timeout.

    Time is counted in beats, so a machine that was suspended as a whole has lost nobody.

    Args:
        rank: This one.
        sign_of_life: Called in each beat, on a thread of its own.
    """

    def __init__(self, rank: int, sign_of_life: Callable[[], None]) -> None:
        self.timeout = _timeout()
        self._rank, self._beat = rank, min(_LONGEST_BEAT, self.timeout / _BEATS_PER_TIMEOUT)
        self._silence, self._waits, self._over = 0.0, False, threading.Event()
        self._sign_of_life = sign_of_life
        self._env_step: object = None
        for task in (self._judge, self._give_sign_of_life):
            threading.Thread(target=self._in_each_beat, args=(task,), daemon=True).start()

    @contextlib.contextmanager
    def waiting(self) -> Iterator[None]:
        """Put this around each collective."""
        self._silence, self._waits = 0.0, True
        try:
            yield
        finally:
            self._silence, self._waits = 0.0, False

    def close(self) -> None:
        self._over.set()

    def _in_each_beat(self, task: Callable[[], None]) -> None:
        while not self._over.wait(self._beat):
            task()

    def _judge(self) -> None:
        self._silence += self._beat
        if self._silence < self.timeout * (_PATIENCE if self._waits else 1):
            return
        what = "waited in vain for the others" if self._waits else "been stuck in one step"
        print(
            f"dqn: rank {self._rank} has {what} for {self.timeout:g} s. If that is normal here, "
            f"set {TIMEOUT_VARIABLE} to more seconds. The last checkpoint stands.",
            file=sys.stderr,
            flush=True,
        )
        os._exit(2)

    def _give_sign_of_life(self) -> None:
        """But not while an evaluation hangs in one step of its envs."""
        earlier, self._env_step = self._env_step, _present_env_step()
        if earlier is None or self._env_step is not earlier:
            self._sign_of_life()


def _timeout() -> float:
    text = os.environ.get(TIMEOUT_VARIABLE, str(_TIMEOUT))
    with contextlib.suppress(ValueError):
        if 0 < float(text) < float("inf"):
            return float(text)
    raise UserError(f"{TIMEOUT_VARIABLE} must be a number of seconds above 0, not {text!r}.")


def _present_env_step() -> object:
    """Making an env is left out, since a simulator may take minutes to start."""
    call = present_env_call()
    name = call and getattr(call.f_locals.get("function"), "__name__", None)
    return call if name in ("send", "recv") else None
