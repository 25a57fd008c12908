"""Runs a job in a process of its own, so that a crash or the OOM killer costs only that job."""

import contextlib
import os
import pickle
import signal
import subprocess
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from dqn.sweeps.job import ERROR_PREFIX

LOG = "train.log"
STOPPED = "stopped before its end"
STOPS = (signal.SIGINT, signal.SIGTERM)
_SECONDS_PER_LOOK = 0.2


def supervise(
    config: dict[str, Any],
    cores: int | None,
    stop: Callable[[], bool],
    abandon: Callable[[], bool] = lambda: False,
    variables: Mapping[str, str] | None = None,
) -> str | None:
    """Train until the end or until `stop`, and then await its save unless `abandon` says not to.

    The job gets the environment `variables` too, which may give it a GPU or make it a rank.

    Returns:
        What went wrong, if anything.
    """
    if stop():
        return STOPPED
    variables = dict(variables or {})
    # The other ranks print only if they fail.
    rank = variables.get("RANK", "0")
    log = Path(config["run_dir"], LOG if rank == "0" else f"errors_rank{rank}.log")
    if log.is_symlink():  # as a run that was copied into the sweep may have it
        log.unlink()
    log.parent.mkdir(parents=True, exist_ok=True)
    limits = ("DQN_CORES", "OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS")
    environment = os.environ | variables | (dict.fromkeys(limits, str(cores)) if cores else {})
    environment["PYTHONIOENCODING"] = "utf-8"  # as the log is read
    # -P, or a stray file in the working folder could stand in for an installed package.
    command = [sys.executable, "-P", "-u", "-m", "dqn.sweeps.job"]
    with log.open("ab") as output:
        job = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=output, stderr=output, env=environment
        )
    assert job.stdin
    # The job stops when this pipe closes, which it also does if this process is killed. If the job
    # has died already, Windows reports an invalid argument and not a broken pipe.
    with contextlib.suppress(OSError), job.stdin:
        pickle.dump(config, job.stdin)
        job.stdin.flush()
        _wait(job, stop)
    _wait(job, abandon)
    job.kill()
    job.wait()
    return _trouble(job.returncode, log)


def _wait(job: subprocess.Popen[bytes], enough: Callable[[], bool]) -> None:
    while job.poll() is None and not enough():
        with contextlib.suppress(subprocess.TimeoutExpired):
            job.wait(_SECONDS_PER_LOOK)


def _trouble(status: int, log: Path) -> str | None:
    if status == 0:
        return None
    if status in (-signal.SIGTERM, 128 + signal.SIGTERM, 128 + signal.SIGINT):
        return STOPPED
    if status < 0:
        return f"ended by a signal ({signal.strsignal(-status)}). Its log is {log}"
    last = log.read_text("utf-8", errors="replace").strip().rpartition("\n")[2]
    if last.startswith(ERROR_PREFIX):
        return last.removeprefix(ERROR_PREFIX)
    return f"{last} (exit status {status}). Its log is {log}"


@contextlib.contextmanager
def handling(numbers: Iterable[int], react: Callable[[int], None]) -> Iterator[None]:
    previous = {n: signal.signal(n, lambda number, frame: react(number)) for n in numbers}
    try:
        yield
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
