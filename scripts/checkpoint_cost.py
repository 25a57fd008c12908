"""Measures what checkpoints of a full Atari replay cost, in memory and in time. Linux only.

A real Pong run has its ring filled with random non-zero frames, saves at the default period, is
stopped with SIGTERM, and is resumed by another process. Between saves it mostly sleeps: the period
is set by the clock, so the share of time does not depend on how fast it trains.
It needs 8 GB of memory and 15 GB of disk for each million frames.
"""

import argparse
import itertools
import multiprocessing
import signal
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any
from unittest import mock

import torch

from dqn.api.launch import resume, start
from dqn.api.stored import open_settings
from dqn.config.compose import compose
from dqn.replay import Timestep
from dqn.runs.checkpoints import Checkpoints
from dqn.runs.folder import RunFolder
from dqn.training.loop import Loop

Span = tuple[float, float]


def fill(loop: Loop) -> None:
    learner: Any = loop.learner
    count, clock = loop.envs.count, loop.clock
    frames = torch.randint(1, 256, (count, *loop.envs.spaces.fields[0].shape), dtype=torch.uint8)
    never = torch.zeros(count, dtype=torch.bool)
    step = Timestep((frames,), torch.ones(count), never, never, never, None)
    for _ in range(learner.ring.length):
        learner.store(step, torch.ones(count, dtype=torch.int64))
    clock.ticks = learner.ring.length
    clock.steps = loop.playing._steps_of_all = clock.ticks * count
    learner.updates = learner.sampler.updates_earned(clock)


def timing(method: str, spans: list[Span]) -> Any:
    original = getattr(Checkpoints, method)

    def timed(checkpoints: Checkpoints, run: Any) -> Any:
        started, cpu = time.monotonic(), time.process_time()
        result = original(checkpoints, run)
        spans.append((started, time.monotonic()))
        seconds, cpu = time.monotonic() - started, time.process_time() - cpu
        print(f"{method.strip('_')}: {seconds:.1f} s, of which {cpu:.1f} s on the CPU", flush=True)
        return result

    return mock.patch.object(Checkpoints, method, timed)


def ticking(before: Callable[[Loop], None]) -> Any:
    original = Loop.tick

    def tick(loop: Loop) -> Any:
        before(loop)
        return original(loop)

    return mock.patch.object(Loop, "tick", tick)


def train(run: Path, frames: int, periods: int, size: Any) -> None:
    saves: list[Span] = []

    def before(loop: Loop) -> None:
        if not loop.clock.ticks:
            fill(loop)
            size.value = loop.learner.ring.nbytes
        if len(saves) > periods:
            signal.raise_signal(signal.SIGTERM)
        else:
            time.sleep(5)

    overrides = ["env=atari", "device=cpu", "threads=1", "env.threads=1", "eval.every=0"]
    settings = compose(*overrides, f"replay.capacity={frames}", f"run_dir={run}")
    try:
        with timing("_save", saves), ticking(before):
            start(settings)
    finally:
        for (_, earlier), (began, ended) in itertools.pairwise(saves[:-1]):
            share = (ended - began) / (ended - earlier)
            print(f"a period of {ended - earlier:.0f} s, {share:.2%} of it spent saving")


def carry_on(run: Path) -> None:
    def before(loop: Loop) -> None:
        if loop.learner.ring.data["frames0"][-1].min() == 0:
            raise AssertionError("the frames did not come back")
        signal.raise_signal(signal.SIGTERM)

    with timing("restore", []), timing("_save", []), ticking(before):
        resume(RunFolder(run), open_settings(RunFolder(run)))


def peak_private_bytes(work: Callable[..., None], *arguments: Any) -> int:
    """RssAnon: all but the pages of files, which the system takes back whenever it needs them."""
    process = multiprocessing.get_context("fork").Process(target=work, args=arguments)
    process.start()
    peak = 0
    while process.is_alive():
        lines = Path(f"/proc/{process.pid}/status").read_text().splitlines()
        peak = max([peak, *(int(x.split()[1]) * 1024 for x in lines if x.startswith("RssAnon"))])
        process.join(0.05)
    if process.exitcode != 128 + signal.SIGTERM:
        raise SystemExit(f"{work.__name__} failed")
    return peak


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--frames", type=int, default=1_000_000)
    parser.add_argument("--periods", type=int, default=0, help="to time; each is 100 saves long")
    arguments = parser.parse_args()
    size = multiprocessing.Value("q")
    with tempfile.TemporaryDirectory() as scratch:
        run = Path(scratch, "run")
        saving = peak_private_bytes(train, run, arguments.frames, arguments.periods, size)
        resuming = peak_private_bytes(carry_on, run)
        on_disk = RunFolder(run).checkpoint.stat().st_size
    print(f"replay: {size.value / arguments.frames / 1e3:.3f} GB per million transitions")
    print(f"checkpoint: {on_disk / 1e9:.3f} GB")
    for name, peak in (("train and save", saving), ("resume and save", resuming)):
        print(f"peak to {name}: {peak / 1e9:.2f} GB, {peak / size.value:.2f} times the replay")


if __name__ == "__main__":
    main()
