"""One side in a process of its own. For each request on standard input, it trains for a while."""

import contextlib
import functools
import importlib
import json
import math
import os
import resource
import sys
import time

import psutil
import torch

from benchmarks.work import Advance, Work

LIMITS = ("emulator", "gradient_step", "gradient_step_and_target")


def settings_for(name: str, work: Work) -> contextlib.AbstractContextManager[None]:
    """Our side and the limits run as a run of ours does. A peer gets torch as it comes."""
    if name not in ("dqn", "preset", *LIMITS):
        return contextlib.nullcontext()
    from dqn.training.device import using_device  # A peer's Python may not have dqn.

    return using_device(torch.device(work.device), deterministic=False)


def setup(name: str, work: Work, overrides: list[str]) -> Advance:
    if name in LIMITS:
        from benchmarks import limits

        step = functools.partial(limits.gradient_step, target_pass=name.endswith("target"))
        return limits.emulator(work) if name == "emulator" else step(work)
    if name == "preset":
        return importlib.import_module("benchmarks.with_dqn").advancing(*overrides)
    return importlib.import_module(f"benchmarks.with_{name}").setup(work, *overrides)


def speed(advance: Advance, steps: int) -> float:
    started = time.perf_counter()
    advance(steps)
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return steps / (time.perf_counter() - started)


def serve(name: str, work: list, overrides: list[str], skip: int, stride: int) -> None:
    """`skip` steps go untimed. Windows are whole `stride`s, which the env count divides."""
    answers = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)  # Libraries print, and must not be taken for answers.
    advance = setup(name, Work(*work), overrides)
    advance(skip)
    latest, own_threads = speed(advance, stride), torch.get_num_threads()
    print("{}", file=answers)
    for request in map(json.loads, sys.stdin):
        torch.set_num_threads(threads := request["threads"] or own_threads)
        latest = speed(advance, stride * math.ceil(latest * request["seconds"] / stride))
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
        print(json.dumps({"speed": latest, "threads": threads, "peak": peak}), file=answers)


if __name__ == "__main__":
    order = json.loads(sys.argv[1])
    with settings_for(order["name"], Work(*order["work"])):
        serve(**order)
    # Some peers leave env workers behind that would keep this process from ending.
    for child in psutil.Process().children(recursive=True):
        child.kill()
    os._exit(0)
