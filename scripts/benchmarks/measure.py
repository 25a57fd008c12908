"""Measures one side, and prints the result as the last line, in JSON."""

import functools
import importlib
import json
import math
import os
import resource
import sys
import time
from collections.abc import Callable
from typing import Any

import psutil
import torch

from benchmarks.work import WARMUP_STEPS, Advance, Work

_STRIDE = 64  # every env count divides it


def speed(advance: Advance, steps: int) -> float:
    started = time.perf_counter()
    advance(steps)
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return steps / (time.perf_counter() - started)


def windows(advance: Advance, seconds: float, count: int, stride: int = _STRIDE) -> list[float]:
    """Steps per second in `count` windows of about `seconds` each."""
    steps = stride * math.ceil(speed(advance, 2 * stride) * seconds / stride)
    return [speed(advance, steps) for _ in range(count)]


def side(name: str, work: str, device: str, envs: list[int], seconds: float) -> dict[str, Any]:
    """Tries each env count, and one thread against all, briefly; then measures the best."""
    setup = _setup_of(name)
    most_threads = torch.get_num_threads()
    trials = []
    for count in envs:
        advance = setup(Work(work, count, device))
        advance(WARMUP_STEPS + 2 * _STRIDE)
        # We are measured as we ship. A peer gets what serves it best.
        ours = name == "dqn" or name.startswith("replay=")
        choices = {torch.get_num_threads()} if ours else {1, most_threads}
        for threads in choices if device == "cpu" else [torch.get_num_threads()]:
            torch.set_num_threads(threads)
            trials.append((windows(advance, seconds / 2, 1)[0], count, threads, advance))
        if count == envs[0]:
            # Later trials would add the memory of those before them.
            peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    _, count, threads, advance = max(trials, key=lambda trial: trial[0])
    torch.set_num_threads(threads)
    return {"speeds": windows(advance, seconds, 5), "envs": count, "threads": threads, "peak": peak}


def preset(overrides: list[str], skip: int, seconds: float) -> dict[str, Any]:
    """Our loop under `overrides`, from step `skip`."""
    from benchmarks.with_dqn import advancing

    advance = advancing(*overrides)
    advance(skip)
    return {"speeds": windows(advance, seconds, 5, stride=1024)}


def tuned_sb3(seed: int) -> dict[str, Any]:
    from benchmarks.with_sb3 import tuned_cartpole

    return {"return": tuned_cartpole(seed)}


def _setup_of(name: str) -> Callable[[Work], Advance]:
    if name.startswith("replay="):
        return lambda work: importlib.import_module("benchmarks.with_dqn").setup(work, name)
    if name in ("emulator", "gradient_step", "gradient_step_and_target"):
        from benchmarks import limits

        step = functools.partial(limits.gradient_step, target_pass=name.endswith("target"))
        return limits.emulator if name == "emulator" else step
    return importlib.import_module(f"benchmarks.with_{name}").setup


if __name__ == "__main__":
    measurements: dict[str, Any] = {"side": side, "preset": preset, "tuned_sb3": tuned_sb3}
    result = measurements[sys.argv[1]](**json.loads(sys.argv[2]))
    print(f"\n{json.dumps(result)}", flush=True)
    # Some peers leave env workers behind that would keep this process from ending.
    for child in psutil.Process().children(recursive=True):
        child.kill()
    os._exit(0)
