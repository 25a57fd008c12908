"""Launches a CPU graph on two threads, each of which takes whole kernels.

An update has work that is independent: the passes of the online and the target network, or a
layer's two gradients. Sharing that out is faster on two cores than splitting each small kernel.
It also gives the bits of one thread, and no thread spins while it waits for the other.
"""

import queue
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence, Set
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import torch

from dqn.training.device import flushes_denormals

_DONE = -1


class Kernel(NamedTuple):
    """A call, with the memory that it uses."""

    run: Callable[[], Any]
    reads: Set[Hashable]
    writes: Set[Hashable]


def dependencies(kernels: Sequence[Kernel]) -> list[set[int]]:
    """For each kernel, the earlier ones that must have ended before it starts."""
    writer: dict[Hashable, int] = {}
    readers: dict[Hashable, list[int]] = defaultdict(list)
    needs = []
    for index, (_, reads, writes) in enumerate(kernels):
        needs.append({writer[place] for place in reads | writes if place in writer})
        for place in writes:
            needs[-1].update(readers.pop(place, ()))
            writer[place] = index
        for place in reads - writes:
            readers[place].append(index)
    return needs


def _set_helper_up(flush_denormals: bool) -> None:
    """Each thread has these settings for itself, and both change the bits of a result."""
    torch.set_num_threads(1)
    torch.set_flush_denormal(flush_denormals)


class ParallelLaunch:
    """Either thread takes any kernel that is ready, so a helper without a core costs little."""

    def __init__(self, kernels: Sequence[Kernel]) -> None:
        self._calls = [kernel.run for kernel in kernels]
        needs = dependencies(kernels)
        self._first = [index for index, earlier in enumerate(needs) if not earlier]
        needs.append(set(range(len(kernels))).difference(*needs))  # the end, at index _DONE
        self._counts = [range(len(earlier) - 1, -1, -1) for earlier in needs]
        self._followers: list[list[int]] = [[] for _ in kernels]
        for index, earlier in enumerate(needs):
            for each in earlier:
                self._followers[each].append(index if index < len(kernels) else _DONE)
        # Its thread ends with this object.
        self._helper = ThreadPoolExecutor(1, "dqn graph", _set_helper_up, (flushes_denormals(),))

    def __call__(self) -> None:
        ready: queue.SimpleQueue[int] = queue.SimpleQueue()
        for index in self._first:
            ready.put(index)
        # Under the GIL, `next` on a range counts down atomically.
        countdowns = list(map(iter, self._counts))
        failures: list[BaseException] = []
        helping = self._helper.submit(self._work, ready, countdowns, failures)
        self._work(ready, countdowns, failures)
        if failures:
            helping.result()
            raise failures[0]

    def _work(
        self, ready: "queue.SimpleQueue[int]", countdowns: list[Any], failures: list[BaseException]
    ) -> None:
        calls, followers = self._calls, self._followers
        try:
            with torch.inference_mode():
                index = ready.get()
                while index != _DONE:
                    calls[index]()
                    freed = [later for later in followers[index] if not next(countdowns[later])]
                    # Going on by itself spares waking the other thread for a plain chain.
                    own = freed.pop(0) if freed and ready.empty() else None
                    for later in freed:
                        ready.put(later)
                    index = ready.get() if own is None else own
        except BaseException as error:
            failures.append(error)
        finally:
            ready.put(_DONE)  # for the other thread
