"""The ranks of one run. Rank 0 gives an order, the others carry it out and answer."""

from __future__ import annotations  # A build of torch may have no `distributed.Store`.

import contextlib
import os
import pickle
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import torch
from torch import Tensor, distributed

from dqn.common.errors import UserError, first_line
from dqn.common.hardware import usable_cores
from dqn.common.ranks import Place, Reduction
from dqn.ranks.links import NcclReduce, connect
from dqn.ranks.meeting import meet
from dqn.ranks.watch import RankLost, Task, Watch, timeout_seconds

Result = TypeVar("Result")


class Team:
    """This process's connection to the other ranks.

    Attributes:
        in_step: No order is half done, so all ranks are ready for the next.
    """

    def __init__(self, store: distributed.Store, place: Place) -> None:
        self.place, self._store, self.in_step = place, store, True
        timeout = timeout_seconds()
        self.watch = Watch(store, place, timeout)
        self._nccl: NcclReduce | None = None
        try:
            with self.watch.timing("exchange"):
                self._link = connect(store, place)
        except BaseException as error:
            self.watch.announce(f"rank {place.rank} could not connect: {first_line(error)}")
            self.watch.close()
            raise

    @property
    def transport(self) -> str:
        """What carries the gradients."""
        return "NCCL" if self._nccl else self._link.name

    def use(self, device: torch.device) -> None:
        """Prepare to reduce tensors that are on `device`."""
        if device.type == "cuda":
            self._nccl = NcclReduce(self._store, self.place)

    def order(self, *order: Any) -> Any:
        """On rank 0, give `order`. On the others, wait for it."""
        self.watch.check()
        self.in_step = False
        return self.broadcast(order)

    def answers(self, answer: Any = None) -> list[Any]:
        """End an order. Rank 0 gets the `answer` of each other rank."""
        answers = self._wait(None, self._link.gather, pickle.dumps(answer))
        self.in_step = True
        return list(map(pickle.loads, answers))

    def broadcast(self, value: Any = None) -> Any:
        """Rank 0's `value`."""
        if self.place.rank:
            return pickle.loads(self._wait(None, self._link.broadcast, b""))
        self._wait(None, self._link.broadcast, pickle.dumps(value))
        return value

    def reduce(self, tensors: list[Tensor], how: Reduction) -> None:
        self._wait("exchange", self._nccl or self._link.reduce, tensors, how)

    def _wait(self, task: Task, collective: Callable[..., Result], *arguments: Any) -> Result:
        try:
            with self.watch.timing(task):
                return collective(*arguments)
        except (OSError, EOFError, RuntimeError) as error:
            self.in_step = False
            who = f"rank {1 - self.place.rank}" if self.place.size == 2 else "another rank"
            reason = f"{who} has died, or cannot be reached ({first_line(error)})."
            raise self.watch.announce(reason) from None

    def close(self, error: BaseException | None) -> None:
        """The others learn of an `error` here, unless an order has told them."""
        cleanly = self.in_step and self.watch.lost is None
        if not cleanly and error is not None and not isinstance(error, RankLost):
            self.watch.announce(f"rank {self.place.rank} has stopped: {described(error)}")
        try:
            if self._nccl:
                self._nccl.close(cleanly)
            self._link.close()
        finally:
            self.watch.close()


@contextlib.contextmanager
def joined(place: Place) -> Iterator[Team]:
    """Meet the other ranks. Meanwhile this process takes only its share of the machine's cores."""
    team = Team(meet(place), place)
    with contextlib.ExitStack() as stack:
        stack.push(lambda kind, error, traceback: team.close(error))
        if "DQN_CORES" not in os.environ:
            os.environ["DQN_CORES"] = str(max(1, usable_cores() // place.local_size))
            stack.callback(os.environ.pop, "DQN_CORES")
        yield team


def described(error: BaseException) -> str:
    """For the ranks that it did not happen on."""
    if isinstance(error, UserError):
        return str(error)
    return f"{type(error).__name__}: {error}".removesuffix(": ")
