"""The ranks of one run: what they tell each other, and how they end together."""

from __future__ import annotations  # A build of torch may have no `distributed.Store`.

import contextlib
import os
import pickle
import threading
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor, distributed

from dqn.common.errors import UserError, first_line
from dqn.common.hardware import usable_cores
from dqn.common.ranks import Place, Reduction
from dqn.ranks.links import NcclReduce, connect
from dqn.ranks.meeting import meet
from dqn.ranks.watch import Watch
from dqn.training.signals import StopRequests

_BROKEN = OSError, EOFError, RuntimeError  # The last is torch's error for a network.


class RankLost(UserError):
    """Another rank has failed or died, so this one can neither go on nor save."""


class _Busy:
    """In place of a value that is not ready yet."""


class _Leaving(NamedTuple):
    error: BaseException  # what the other ranks are to raise


class Ranks:
    """This process's connection to the others. All ranks make the same calls in the same order.

    The others wait for a rank for as long as it is `busy`, as in an evaluation, since a thread
    then keeps telling them so. A rank that is silent has hung, and the `Watch` ends the run.

    Attributes:
        busy: Set by `gather`. While it holds, the next call of all ranks must be a `gather` or a
            `broadcast`.
        lost: Why the run cannot go on, once that is known.
        on_lost: Gets that, perhaps on another thread.
        signals: A signal to any rank is passed on to this.
    """

    def __init__(self, store: distributed.Store, place: Place) -> None:
        self.place, self._store, self.busy = place, store, False
        self.lost: BaseException | None = None
        self.on_lost: Callable[[BaseException], None] = lambda error: None
        self.signals, self._turn = StopRequests(), threading.RLock()
        self._nccl: NcclReduce | None = None
        self.watch = Watch(place.rank, self._say_busy)
        try:
            with self._waiting():
                self._link = connect(store, place)
        except BaseException:
            self.watch.close()
            raise
        self.busy = True

    @property
    def transport(self) -> str:
        """What carries the gradients."""
        return "NCCL" if self._nccl else self._link.name

    def use(self, device: torch.device) -> None:
        """Prepare to reduce tensors that are on `device`."""
        if device.type == "cuda":
            self._nccl = NcclReduce(self._store, self.place)

    def reduce(self, tensors: list[Tensor], how: Reduction) -> None:
        """Replace each of `tensors`, which have one dtype, by its mean or maximum over ranks."""
        assert not self.busy
        with self._waiting():
            (self._nccl or self._link.reduce)(tensors, how)

    def gather(self, value: Any = None) -> list[Any]:
        """Each rank's `value`. If a rank has failed instead, this raises."""
        with self._turn:
            values = self._exchange(value)
            if left := [each for each in values if isinstance(each, _Leaving)]:
                self._say_goodbye()
                raise self._lose(left[0].error)
            self.busy = True
            return values

    def broadcast(self, value: Any = None) -> Any:
        """Rank 0's `value`. None starts the work of a tick, in which no rank is `busy`."""
        with self._turn:
            value = self.gather(value)[0]
            self.busy = value is not None
            return value

    def check(self) -> None:
        """Raise if a rank is lost, or has had a signal. Long work calls this often."""
        if self.lost is not None:
            raise self.lost
        self.signals.check()

    def leave(self, error: BaseException | None) -> None:
        """Have the others end as this rank does. In a tick, they only see the connection close."""
        with contextlib.closing(self.watch), contextlib.closing(self._link):
            with self._turn, contextlib.suppress(RankLost):
                if self.busy:
                    self._exchange(error and _Leaving(self._for_the_others(error)))
                    self._say_goodbye()
            if self._nccl:
                self._nccl.close(cleanly=error is None and self.lost is None)

    def _exchange(self, value: Any) -> list[Any]:
        if self.lost is not None:
            raise self.lost
        self.busy = False
        while True:
            values = self._round(value)
            if not any(each is _Busy for each in values):
                return values

    def _round(self, value: Any) -> list[Any]:
        """Signals travel along. Most rounds have nothing to say, and then send nothing."""
        signal = self.signals.received
        message = b"" if value is signal is None else pickle.dumps((value, signal))
        with self._waiting():
            messages = self._link.gather(message)
        heard = [pickle.loads(each) if each else (None, None) for each in messages]
        for _, signal in heard:
            if signal:
                self.signals.request(signal)
        return [value for value, _ in heard]

    def _say_busy(self) -> None:
        with self._turn, contextlib.suppress(RankLost):
            if self.busy and self.lost is None:
                self._round(_Busy)

    def _say_goodbye(self) -> None:
        """A rank that closed its connection at once could cut off the last message."""
        with contextlib.suppress(*_BROKEN):
            self._link.gather(b"")

    @contextlib.contextmanager
    def _waiting(self) -> Iterator[None]:
        try:
            with self.watch.waiting():
                yield
        except _BROKEN as error:
            who = f"rank {1 - self.place.rank}" if self.place.size == 2 else "another rank"
            reason = f"{who} has died or failed, or cannot be reached ({first_line(error)})."
            raise self._lose(RankLost(reason)) from None

    def _lose(self, error: BaseException) -> BaseException:
        self.lost = error
        self.on_lost(error)
        return error

    def _for_the_others(self, error: BaseException) -> BaseException:
        if isinstance(error, SystemExit):
            return SystemExit(error.code)
        if isinstance(error, KeyboardInterrupt):
            return KeyboardInterrupt()
        return RankLost(f"rank {self.place.rank} has stopped: {described(error)}")


@contextlib.contextmanager
def joined(place: Place) -> Iterator[Ranks]:
    """Meet the other ranks. Meanwhile this process takes only its share of the machine's cores."""
    ranks = Ranks(meet(place), place)
    with contextlib.ExitStack() as stack:
        stack.push(lambda kind, error, traceback: ranks.leave(error))
        if "DQN_CORES" not in os.environ:
            os.environ["DQN_CORES"] = str(max(1, usable_cores() // place.local_size))
            stack.callback(os.environ.pop, "DQN_CORES")
        yield ranks


def described(error: BaseException) -> str:
    """For the ranks that it did not happen on."""
    if isinstance(error, UserError):
        return str(error)
    return f"{type(error).__name__}: {error}".removesuffix(": ")
