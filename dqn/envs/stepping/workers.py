"""Slow envs, shared out among worker processes that each step theirs in turn.

`multiprocessing` would import the user's main script, and with it torch, again in every worker.
"""

import contextlib
import functools
import itertools
import os
import pickle
import signal
import subprocess
import sys
import threading
import time
import traceback
import weakref
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from multiprocessing.connection import Connection, Pipe, wait
from typing import Any, Self

import numpy as np

from dqn.common.errors import UserError
from dqn.common.hardware import usable_cores
from dqn.common.import_path import path_for_a_child
from dqn.envs.backend import Backend, Step
from dqn.envs.masks import Masks
from dqn.envs.spaces import Spaces
from dqn.envs.stepping.recipe import Recipe, pack, unpack
from dqn.envs.stepping.serial import PLAIN, Handling, MakeEnv, SerialBackend

SLOW_STEP_SECONDS = 300e-6  # below this, a step costs little more than sending its result
WORKER_SHARE_SECONDS = 1e-3  # the least work in a tick that repays waking a worker
POLL_SECONDS = 0.5
CLOSE_SECONDS = 2.0  # after a failure
CALM_CLOSE_SECONDS = 30.0  # An env's `close` may have recordings to write.


def workers_worth_having(step_seconds: float, count: int) -> int:
    if step_seconds < SLOW_STEP_SECONDS or os.name != "posix":
        return 0
    workers = min(usable_cores(), count, int(step_seconds * count / WORKER_SHARE_SECONDS))
    return workers if workers > 1 else 0


@dataclass
class _Worker:
    envs: range
    process: subprocess.Popen[bytes]
    pipe: Connection


class WorkerBackend:
    """Gives just what one backend of all `count` envs would, once it is `ready`.

    Args:
        name: The env's, for messages.
        make: Is pickled, and makes the backend of a worker's range of envs.
        count: Of the envs.
        workers: The most processes.
    """

    def __init__(
        self, name: str, make: Callable[[range], Backend], count: int, workers: int
    ) -> None:
        self.count, self._name = count, name
        if sys.platform == "win32":
            raise UserError(
                f"{name} cannot be stepped in worker processes on Windows. Set env.workers=0, and "
                "env.instances=one if its instances disturb each other. Or run dqn under WSL."
            )
        self._workers: list[_Worker] = []
        self._stop = weakref.finalize(self, _stop, self._workers, CLOSE_SECONDS)
        workers = min(workers, count)
        try:
            for start, stop in itertools.pairwise(count * k // workers for k in range(workers + 1)):
                self._workers.append(_start(range(start, stop)))
            for worker in self._workers:
                _post(worker, (make, worker.envs))
        except BaseException:
            self._stop()
            raise

    def ready(self) -> Self:
        """Wait until the workers have made their envs."""
        description, self.reseed_after = self._replies()[0]
        self.spaces = Spaces.from_description(description)
        return self

    @property
    def closed(self) -> bool:
        return not self._stop.alive

    def send(self, actions: np.ndarray, seeds: dict[int, int]) -> None:
        for worker in self._workers:
            start, stop = worker.envs.start, worker.envs.stop
            own = {env - start: seed for env, seed in seeds.items() if start <= env < stop}
            _post(worker, (actions[start:stop].tolist(), own))

    def recv(self) -> Step:
        return Step.joined(self._replies())

    def close(self) -> None:
        if self._stop.detach():
            _stop(self._workers, CALM_CLOSE_SECONDS)

    def _replies(self) -> list[Any]:
        replies: dict[Any, Any] = {}
        try:
            while waiting := [worker for worker in self._workers if worker.pipe not in replies]:
                ready = wait([worker.pipe for worker in waiting], POLL_SECONDS)
                for worker in waiting:
                    # A process that the env forked can hold the pipe open after the worker's death.
                    if worker.pipe in ready or (not ready and worker.process.poll() is not None):
                        replies[worker.pipe] = self._reply(worker)
        except BaseException:
            self._stop()
            raise
        return [replies[worker.pipe] for worker in self._workers]

    def _reply(self, worker: _Worker) -> Any:
        kind, content = "death", None
        with contextlib.suppress(EOFError, OSError):
            if worker.pipe.poll():
                kind, content = worker.pipe.recv()
        if kind == "result":
            return content
        if kind == "message":
            raise UserError(content)
        if kind == "traceback":
            raise RuntimeError(f"{self._name} failed in a worker process:\n\n{content}")
        self._stop()
        code = worker.process.returncode
        cause = signal.strsignal(-code) if code < 0 else f"exit code {code}"
        raise UserError(
            f"the worker process for envs {worker.envs[0]} to {worker.envs[-1]} of {self._name} "
            f"died ({cause})."
        )


def in_workers(
    name: str,
    makers: Sequence[MakeEnv],
    frame_stack: int,
    masks: Masks,
    workers: int,
    handling: Handling = PLAIN,
) -> WorkerBackend:
    """Gives just what one `SerialBackend` would."""
    try:
        recipe = pack(makers)
    except Exception as error:
        raise UserError(
            f"{name} cannot be sent to a worker process ({error}). Set env.workers=0."
        ) from None
    make = functools.partial(_serial, recipe, frame_stack, masks, handling)
    return WorkerBackend(name, make, len(makers), workers).ready()


def _serial(
    recipe: Recipe, frame_stack: int, masks: Masks, handling: Handling, envs: range
) -> Backend:
    makers = unpack(recipe)[envs.start : envs.stop]
    return SerialBackend(makers, frame_stack, masks, envs.start, handling)


def _start(envs: range) -> _Worker:
    ours, theirs = Pipe()
    with theirs:
        code = f"from {__name__} import serve; serve({theirs.fileno()}, {os.getpid()})"
        process = subprocess.Popen(
            [sys.executable, "-P", "-c", code],
            env=os.environ | {"PYTHONPATH": path_for_a_child()},
            stdin=subprocess.DEVNULL,
            pass_fds=[theirs.fileno()],
            start_new_session=True,  # out of reach of Ctrl-C, even while it starts
        )
    return _Worker(envs, process, ours)


def _post(worker: _Worker, message: Any) -> None:
    with contextlib.suppress(ConnectionError):  # the missing reply reports a dead worker
        worker.pipe.send(message)


def _stop(workers: list[_Worker], seconds: float) -> None:
    deadline = time.monotonic() + seconds
    try:
        for worker in workers:
            worker.pipe.close()
        for worker in workers:
            with contextlib.suppress(subprocess.TimeoutExpired):
                worker.process.wait(max(deadline - time.monotonic(), 0))
    finally:
        for worker in workers:
            if worker.process.returncode != 0:
                # It has not closed its envs, so the programs that they started go with it.
                with contextlib.suppress(ProcessLookupError, PermissionError):
                    os.killpg(worker.process.pid, signal.SIGKILL)
        for worker in workers:
            worker.process.wait()


def serve(handle: int, parent: int) -> None:
    """A worker's whole life."""
    # A scheduler signals every process of a job, and the parent needs its envs until it has saved.
    # Unlike SIG_IGN, a handler is not passed on to the programs that an env starts.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: None)
    threading.Thread(target=_die_with, args=(parent,), daemon=True).start()
    os.set_inheritable(handle, False)
    pipe = Connection(handle)
    with contextlib.suppress(EOFError, ConnectionError), contextlib.ExitStack() as cleanup:
        make, envs = pipe.recv()
        with _reporting(pipe):
            backend = make(envs)
        cleanup.callback(backend.close)
        pipe.send(("result", (backend.spaces.describe(), backend.reseed_after)))
        while True:
            actions, seeds = pipe.recv()
            with _reporting(pipe):
                backend.send(np.array(actions), seeds)
                step = backend.recv()
            if step.infos:
                step.infos = _sendable(step.infos)
            pipe.send(("result", step))


def _sendable(value: Any, depth: int = 4) -> Any:
    """`value`, with its `repr` in place of each part that cannot cross to another process."""
    with contextlib.suppress(Exception):
        return pickle.loads(pickle.dumps(value))
    if depth and isinstance(value, dict):
        return {_sendable(key, 0): _sendable(item, depth - 1) for key, item in value.items()}
    return object.__repr__(value)


@contextlib.contextmanager
def _reporting(pipe: Connection) -> Iterator[None]:
    try:
        yield
    except UserError as error:
        pipe.send(("message", str(error)))
        sys.exit(1)
    except Exception:
        pipe.send(("traceback", traceback.format_exc()))
        sys.exit(1)


def _die_with(parent: int) -> None:
    while os.getppid() == parent:
        time.sleep(POLL_SECONDS)
    time.sleep(POLL_SECONDS)  # a worker that is not stuck in a step closes its envs meanwhile
    os.killpg(0, signal.SIGKILL)  # the worker's own group: it, and what its envs started
