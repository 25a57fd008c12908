"""Spreads the jobs of one machine over its GPUs."""

import contextlib
import os
import threading
from collections.abc import Iterator
from typing import Any

import torch

_VISIBLE = "CUDA_VISIBLE_DEVICES"


def visible_gpus() -> list[str]:
    """This process's GPUs, as CUDA_VISIBLE_DEVICES names them. Counting does not start CUDA."""
    count = torch.cuda.device_count()
    if _VISIBLE in os.environ:
        return [name.strip() for name in os.environ[_VISIBLE].split(",")][:count]
    return [str(index) for index in range(count)]


def gpu_variables(config: dict[str, Any], turn: int) -> dict[str, str]:
    """What shows a job one GPU alone, unless it names its device. The turns go round the GPUs.

    Its config keeps `device=auto`, and so still opens on a machine with fewer GPUs.
    """
    gpus = visible_gpus() if _takes_any_gpu(config) else []
    return {_VISIBLE: gpus[turn % len(gpus)]} if len(gpus) > 1 else {}


def _takes_any_gpu(config: dict[str, Any]) -> bool:
    return config["device"] in ("auto", "cuda")


class Gpus:
    """Gives each job that starts the GPU with the fewest jobs. Threads may share it."""

    def __init__(self) -> None:
        self._jobs, self._lock = [0] * max(1, len(visible_gpus())), threading.Lock()

    @contextlib.contextmanager
    def lent(self, config: dict[str, Any]) -> Iterator[dict[str, str]]:
        """Gives the environment variables for the job."""
        load = _takes_any_gpu(config)
        with self._lock:
            turn = self._jobs.index(min(self._jobs))
            self._jobs[turn] += load
        try:
            yield gpu_variables(config, turn)
        finally:
            with self._lock:
                self._jobs[turn] -= load
