"""Tells a rank that has died or hangs from one that is busy, and ends the others in time."""

from __future__ import annotations  # A build of torch may have no `distributed.Store`.

import contextlib
import os
import sys
import threading
from collections.abc import Callable, Iterator
from typing import Literal

from torch import distributed

from dqn.common.errors import UserError
from dqn.common.ranks import Place
from dqn.training.signals import present_env_call

TIMEOUT_VARIABLE = "DQN_RANK_TIMEOUT"
_TIMEOUT = 40.0  # With the time to leave, the others stop within a minute.
_BEATS_PER_TIMEOUT = 40
_LONGEST_BEAT = 1.0
_SECONDS_TO_LEAVE = 10.0
_WAITING = 1.15  # times the timeout, so that a rank that is the cause is named first

Task = Literal["step", "exchange"] | None


class RankLost(UserError):
    """Another rank has failed, died or hung, so this one can neither go on nor save."""


def timeout_seconds() -> float:
    text = os.environ.get(TIMEOUT_VARIABLE, str(_TIMEOUT))
    with contextlib.suppress(ValueError):
        if 0 < float(text) < float("inf"):
            return float(text)
    raise UserError(f"{TIMEOUT_VARIABLE} must be a number of seconds above 0, not {text!r}.")


class Watch:
    """Two threads beside the one that trains, which may be in a long evaluation or a collective.

    One counts up this rank's number in torch's store, and reads that of the next rank. The other
    only judges, since a call to the store may hang as well. Time is counted in its own beats, so
    a machine that was suspended as a whole has lost nobody.

    Attributes:
        lost: Why the run cannot go on, once that is known.
        on_lost: Gets that, on another thread.
        signal: Gives the signal that has asked this rank to stop, if one has.
        on_signal: Gets any rank's signal, on another thread.
    """

    def __init__(self, store: distributed.Store, place: Place, timeout: float) -> None:
        self._store, self._place, self._timeout = store, place, timeout
        self._beat = min(_LONGEST_BEAT, timeout / _BEATS_PER_TIMEOUT)
        self._next = (place.rank + 1) % place.size
        self.lost: RankLost | None = None
        self.on_lost: Callable[[RankLost], None] = lambda error: None
        self.signal: Callable[[], int | None] = lambda: None
        self.on_signal: Callable[[int], None] = lambda number: None
        self._task: tuple[Task, object] = None, None  # the object tells one from the next
        self._heard = self._answers = 0
        self._over = threading.Event()
        self._threads = [threading.Thread(target=f, daemon=True) for f in (self._talk, self._judge)]
        for thread in self._threads:
            thread.start()

    @contextlib.contextmanager
    def timing(self, task: Task) -> Iterator[None]:
        """A `task` that lasts for the timeout is a hang. None may take any time.

        The time of a task around this one starts anew afterwards.
        """
        outer, self._task = self._task[0], (task, object())
        try:
            yield
        finally:
            self._task = outer, object()

    def check(self) -> None:
        if self.lost is not None:
            raise self.lost

    def announce(self, reason: str) -> RankLost:
        """Tell all ranks why the run ends. The first reason that any of them gave is returned."""
        if self.lost is None:
            with contextlib.suppress(RuntimeError):
                reason = self._store.compare_set("lost", "", reason).decode()
        return self._lose(reason)

    def close(self) -> None:
        self._over.set()
        for thread in self._threads:
            thread.join(_LONGEST_BEAT)

    def _lose(self, reason: str) -> RankLost:
        if self.lost is None:
            self.lost = RankLost(reason)
            self.on_lost(self.lost)
        return self.lost

    def _talk(self) -> None:
        store = self._store
        try:
            while not self._over.wait(self._beat):
                store.add(f"beats/{self._place.rank}", 1)
                self._heard = store.add(f"beats/{self._next}", 0)
                self._answers += 1
                if self.lost is not None:
                    store.compare_set("lost", "", str(self.lost))
                elif store.check(["lost"]):
                    self._lose(store.get("lost").decode())
                if number := self.signal():
                    store.set("signal", str(number))
                elif store.check(["signal"]):
                    self.on_signal(int(store.get("signal")))
        except RuntimeError:  # torch's errors of the network and of the store are of this kind
            if not self._over.is_set():
                self._lose("the first machine's torchrun has gone, or cannot be reached.")

    def _judge(self) -> None:
        rank, wait = self._place.rank, f"{self._timeout:g} s"
        hint = f"If that is normal here, set {TIMEOUT_VARIABLE} to more seconds."

        def doing(task: Task) -> Callable[[], object]:
            return lambda: present if (present := self._task)[0] == task else None

        unreachable = f"rank {rank} has waited in vain to exchange data with the others. {hint}"
        # By the message for it, each thing that can stand still. Its function gives a value that
        # changes whenever there is progress, or None while nothing of that kind is going on.
        progress: dict[str, Callable[[], object]] = {
            f"the first machine has not answered for {wait}.": lambda: self._answers,
            f"rank {self._next} has given no sign of life for {wait}.": lambda: self._heard,
            f"an env of rank {rank} has not answered for {wait}. {hint}": _present_env_step,
            f"rank {rank} has been stuck in one step for {wait}. {hint}": doing("step"),
            unreachable: doing("exchange"),
        }
        unchanged = dict.fromkeys(progress, (object(), 0.0))
        while self.lost is None and not self._over.wait(self._beat):
            for reason, look in progress.items():
                now, (before, seconds) = look(), unchanged[reason]
                seconds = seconds + self._beat if now is not None and now == before else 0.0
                unchanged[reason] = now, seconds
                if seconds >= self._timeout * (_WAITING if reason == unreachable else 1):
                    self._lose(reason)
        if not self._over.wait(_SECONDS_TO_LEAVE):
            # The main thread is stuck, or waits in a collective that nothing can break off.
            print(f"dqn: {self.lost} The last checkpoint stands.", file=sys.stderr, flush=True)
            os._exit(2)


def _present_env_step() -> object:
    """Making an env is left out, since a simulator may take minutes to start."""
    call = present_env_call()
    name = call and getattr(call.f_locals.get("function"), "__name__", None)
    return call if name in ("send", "recv") else None
