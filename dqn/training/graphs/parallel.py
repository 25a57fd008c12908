"""Launches a CPU graph on two threads, each of which takes whole kernels.

An update has work that is independent: the passes of the online and the target network, or a
layer's two gradients. Sharing that out is faster on two cores than splitting each small kernel.
It also gives the bits of one thread, and no thread spins while it waits for the other.
"""

import heapq
import queue
import time
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence, Set
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch

from dqn.training.device import flushes_denormals

_TIMED_LAUNCH = 2  # The first is the proof, which has to try both threads.
# A shorter kernel stays with the one before it, as handing it over would take longer than it does.
_LEAST_SECONDS = 40e-6


class Kernel(NamedTuple):
    """A call, with the memory that it uses, and any `halves` that together do the same."""

    run: Callable[[], Any]
    reads: Set[Hashable]
    writes: Set[Hashable]
    halves: Sequence[Callable[[], Any]] = ()


def dependencies(kernels: Sequence[Kernel]) -> list[set[int]]:
    """For each kernel, the earlier ones that must have ended before it starts."""
    writer: dict[Hashable, int] = {}
    readers: dict[Hashable, list[int]] = defaultdict(list)
    needs = []
    for index, (_, reads, writes, _) in enumerate(kernels):
        needs.append({writer[place] for place in reads | writes if place in writer})
        for place in writes:
            needs[-1].update(readers.pop(place, ()))
            writer[place] = index
        for place in reads - writes:
            readers[place].append(index)
    return needs


@dataclass
class Chain:
    """Calls that one thread makes in a row, once the tasks that it `needs` have ended."""

    calls: list[Callable[[], Any]]
    seconds: float
    needs: set[int]
    ancestors: set[int]  # those, and all that they need


def tasks_of(kernels: Sequence[Kernel], seconds: Sequence[float]) -> list[Chain]:
    """A task for each of `kernels`, which take `seconds`, or for each half. Short ones join one."""
    tasks: list[Chain] = []
    places: list[range] = []  # of each kernel among the tasks
    for kernel, own, earlier in zip(kernels, seconds, dependencies(kernels), strict=True):
        needs = {place for each in earlier for place in places[each]}
        latest = max(needs, default=0)
        if own < _LEAST_SECONDS and needs and needs - {latest} <= tasks[latest].ancestors:
            tasks[latest].calls.append(kernel.run)
            tasks[latest].seconds += own
            places.append(range(latest, latest + 1))
            continue
        calls = kernel.halves or [kernel.run]
        ancestors = needs.union(*(tasks[each].ancestors for each in needs))
        places.append(range(len(tasks), len(tasks) + len(calls)))
        tasks += [Chain([call], own / len(calls), needs, ancestors) for call in calls]
    return tasks


@torch.inference_mode()
def _seconds(kernel: Kernel) -> float:
    start = time.perf_counter()
    kernel.run()
    return time.perf_counter() - start


def _set_helper_up(flush_denormals: bool) -> None:
    """Each thread has these settings for itself, and both change the bits of a result."""
    torch.set_num_threads(1)
    torch.set_flush_denormal(flush_denormals)


class ParallelLaunch:
    """Either thread takes any task that is ready, so a helper without a core costs little.

    Of those, it takes the one with the longest chain of work behind it. One early launch runs on
    one thread, to time the kernels.
    """

    def __init__(self, kernels: Sequence[Kernel]) -> None:
        self._kernels, self._launches = kernels, 0
        self._plan(tasks_of(kernels, [1.0] * len(kernels)))
        # Its thread ends with this object.
        self._helper = ThreadPoolExecutor(1, "dqn graph", _set_helper_up, (flushes_denormals(),))

    def _plan(self, tasks: list[Chain]) -> None:
        self._calls = [task.calls for task in tasks]
        self._first = [index for index, task in enumerate(tasks) if not task.needs]
        self._counts = [range(len(task.needs) - 1, -1, -1) for task in tasks]
        self._followers: list[list[int]] = [[] for _ in tasks]
        remaining = [task.seconds for task in tasks]  # from a task's start to the graph's end
        for index in reversed(range(len(tasks))):
            remaining[index] += max((remaining[each] for each in self._followers[index]), default=0)
            for each in tasks[index].needs:
                self._followers[each].append(index)
        self._ranks = [(-seconds, index) for index, seconds in enumerate(remaining)]

    def __call__(self) -> None:
        self._launches += 1
        if self._launches == _TIMED_LAUNCH:
            self._plan(tasks_of(self._kernels, [_seconds(kernel) for kernel in self._kernels]))
            return
        ready = sorted(self._ranks[index] for index in self._first)  # a heap
        # One True for each task in the heap that no thread is about to take, and False at the end.
        tickets: queue.SimpleQueue[bool] = queue.SimpleQueue()
        for _ in ready:
            tickets.put(True)
        # Under the GIL, `next` on a range counts down atomically. The last is of all the tasks.
        countdowns = [*map(iter, self._counts), reversed(range(len(self._calls)))]
        failures: list[BaseException] = []
        helping = self._helper.submit(self._work, ready, tickets, countdowns, failures)
        self._work(ready, tickets, countdowns, failures)
        if failures:
            helping.result()
            raise failures[0]

    def _work(
        self,
        ready: list[tuple[float, int]],
        tickets: "queue.SimpleQueue[bool]",
        countdowns: list[Any],
        failures: list[BaseException],
    ) -> None:
        calls, followers, ranks = self._calls, self._followers, self._ranks
        try:
            with torch.inference_mode():
                freed: list[int] = []
                # Going on without a ticket spares waking the other thread for a plain chain.
                while not failures and (freed or tickets.get()):
                    index = heapq.heappop(ready)[1]
                    for call in calls[index]:
                        call()
                    freed = [later for later in followers[index] if not next(countdowns[later])]
                    for later in freed:
                        heapq.heappush(ready, ranks[later])
                    for _ in freed[1:]:
                        tickets.put(True)
                    if not next(countdowns[-1]):
                        break
        except BaseException as error:
            failures.append(error)
        finally:
            tickets.put(False)  # for the other thread
