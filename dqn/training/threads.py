"""Keeps torch's threads from spinning on cores that other processes need.

Between two kernels, OpenMP's threads spin for some milliseconds before they sleep. That is fastest
on an idle machine. On a busy one they take the cores from the very threads that they wait for.
Using fewer threads would change a run's numbers, and how they wait does not.

`OMP_WAIT_POLICY` is read only once, as torch is imported. But GNU OpenMP also cuts the spinning to
100 turns while it has more threads than there are cores (see GOMP_SPINCOUNT in its manual), and it
counts those that sleep.
"""

import contextlib
import ctypes
import os
import sys
import threading
import time
from collections.abc import Iterator

import psutil
import torch

_SECONDS_BETWEEN_LOOKS = 0.25
_TOLERATED_CORES = 0.2  # of other work, beyond the cores that the run leaves free


@contextlib.contextmanager
def sharing_cores() -> Iterator[None]:
    """While other processes compete for the cores, torch's idle threads sleep at once."""
    threads = torch.get_num_threads()
    if threads == 1 or sys.platform != "linux" or not hasattr(_torch_library(), "GOMP_parallel"):
        yield
        return
    done = threading.Event()
    watcher = threading.Thread(target=_watch, args=(threads, done), name="dqn cores", daemon=True)
    watcher.start()
    try:
        yield
    finally:
        done.set()
        watcher.join()


def _watch(threads: int, done: threading.Event) -> None:
    cores = os.sched_getaffinity(0)
    room = max(0, len(cores) - threads) + _TOLERATED_CORES

    def crowded() -> Iterator[bool]:
        then, before = time.monotonic(), _seconds_of_others(cores)
        while not done.wait(_SECONDS_BETWEEN_LOOKS):
            now, after = time.monotonic(), _seconds_of_others(cores)
            yield after - before > room * (now - then)
            then, before = now, after

    looks = crowded()
    while any(looks):
        with _no_spinning(len(cores)):
            all(looks)  # until a look finds room again


def _seconds_of_others(cores: set[int]) -> float:
    """The time that `cores` have spent on other processes, from an arbitrary start."""
    times = [each for core, each in enumerate(psutil.cpu_times(percpu=True)) if core in cores]
    return sum(each.user + each.nice + each.system for each in times) - time.process_time()


@contextlib.contextmanager
def _no_spinning(cores: int) -> Iterator[None]:
    """Holds a sleeping team of OpenMP threads, which lives as long as the thread that made it."""
    released = threading.Event()

    def hold() -> None:
        harmless = ctypes.CDLL(None).getpid
        _torch_library().GOMP_parallel(harmless, None, cores + 1, 0)
        released.wait()

    holder = threading.Thread(target=hold, name="dqn sleepers", daemon=True)
    holder.start()
    try:
        yield
    finally:
        released.set()
        holder.join()


def _torch_library() -> ctypes.CDLL:
    """It also finds the names in the libraries that torch is linked to."""
    return ctypes.CDLL(torch._C.__file__)
