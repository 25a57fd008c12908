"""Where learning runs: in a thread of its own, or in line with the calls."""

import contextlib
import queue
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from typing import Any, TypeVar

import torch

from dqn.training.device import flushes_denormals

Result = TypeVar("Result")


class InLine:
    """Runs each job at once, with torch's generator as the last one left it."""

    def __init__(self) -> None:
        self._generator, self._lock = torch.get_rng_state(), threading.RLock()

    def run(self, job: Callable[[], Result]) -> Result:
        with self._lock, self._as_in_training():
            return job()

    begin = run

    def close(self) -> None:
        pass

    @contextlib.contextmanager
    def _as_in_training(self) -> Iterator[None]:
        generator, flushes = torch.get_rng_state(), flushes_denormals()
        torch.set_rng_state(self._generator)
        torch.set_flush_denormal(True)
        try:
            with torch.inference_mode(False):
                yield
        finally:
            self._generator = torch.get_rng_state()
            torch.set_rng_state(generator)
            torch.set_flush_denormal(flushes)


class InBackground:
    """Runs jobs one after another in a thread.

    A `ThreadPoolExecutor` takes no job once the main thread has ended, and a server's may go on.
    """

    def __init__(self) -> None:
        self._jobs: queue.SimpleQueue[tuple[Callable[[], Any], Future[Any]] | None]
        self._jobs = queue.SimpleQueue()
        self._thread = threading.Thread(target=self._work, name="dqn learner", daemon=True)
        self._thread.start()

    def run(self, job: Callable[[], Result]) -> Result:
        """Wait for its result."""
        future: Future[Result] = Future()
        self._jobs.put((job, future))
        return future.result()

    def begin(self, job: Callable[[], None]) -> None:
        """Have it run, unless another job is waiting."""
        if self._jobs.empty():
            self._jobs.put((job, Future()))

    def close(self) -> None:
        self._jobs.put(None)
        self._thread.join()

    def _work(self) -> None:
        torch.set_flush_denormal(True)
        for job, future in iter(self._jobs.get, None):
            try:
                future.set_result(job())
            except BaseException as error:
                future.set_exception(error)
