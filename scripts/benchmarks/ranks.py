"""Two ranks on two cores against one process on one core, and what their exchange costs.

The sides are real runs without evaluation or saving, and take turns. All of it is on loopback.
"""

import argparse
import contextlib
import json
import os
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

from torch import distributed

from benchmarks.race import ENVIRONMENT

ROUNDS = 7
_RUN = ("experiment=atari_cpu", "device=cpu", "warmup_steps=500", "eval.every=0")
_UNTIMED_STEPS = 1000
_NETWORK_BYTES_PER_SECOND = 10e9 / 8  # assumed, for each rank
# torch's store asks the DNS for each peer's name, even on loopback. With this, nothing is sent.
_LOOPBACK = {"MASTER_ADDR": "127.0.0.1", "GLOO_SOCKET_IFNAME": "lo", "RES_OPTIONS": "attempts:0"}


class Side:
    """Processes of `task`, each on a core of its own. The first one answers."""

    def __init__(self, task: Sequence[str], cores: Sequence[int], gloo: bool = False) -> None:
        # A store that rank 0 served would listen on every network.
        os.environ.update(_LOOPBACK)
        listener = socket.create_server(("127.0.0.1", 0))
        port, fd = listener.getsockname()[1], listener.detach()
        self._store = distributed.TCPStore(
            "127.0.0.1",
            port,
            None,
            True,
            wait_for_workers=False,
            master_listen_fd=fd,
        )
        shared = {"MASTER_PORT": port, "TORCHELASTIC_USE_AGENT_STORE": True}
        shared |= {"WORLD_SIZE": len(cores)}
        shared |= {"LOCAL_WORLD_SIZE": 1 if gloo else len(cores), "OMP_NUM_THREADS": 1}
        self._processes = []
        for rank, core in enumerate(cores):
            own = shared | {"RANK": rank, "LOCAL_RANK": 0 if gloo else rank, "DQN_CORES": 1}
            self._processes.append(
                subprocess.Popen(
                    [sys.executable, "-m", "benchmarks.ranks", str(core), *task],
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    text=True,
                    env=ENVIRONMENT | _LOOPBACK | {key: str(value) for key, value in own.items()},
                )
            )

    def ask(self, seconds: float) -> None:
        print(seconds, file=self._processes[0].stdin, flush=True)

    def answer(self) -> dict[str, float]:
        assert self._processes[0].stdout
        return json.loads(self._processes[0].stdout.readline() or sys.exit("A side has failed."))

    def close(self) -> None:
        for process in self._processes:
            process.kill()
        for process in self._processes:
            process.communicate()


def ranks(options: argparse.Namespace) -> None:
    from dqn.config.composing.compose import compose

    cores = sorted(os.sched_getaffinity(0))[:2]
    if len(cores) < 2:
        sys.exit("This part needs two cores.")
    preset = compose(*_RUN)
    keys = "num_envs", "batch_size", "steps_per_update"
    doubled = [f"{key}={2 * getattr(preset, key)}" for key in keys]
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as stack:

        def side(*task: str, cores: Sequence[int] = cores, gloo: bool = False) -> Side:
            return stack.enter_context(contextlib.closing(Side(task, cores, gloo)))

        def run(name: str, *overrides: str, **where: Any) -> Side:
            return side("train", *_RUN, f"run_dir={folder}/{name}", *overrides, **where)

        lone, twin = run("lone", cores=cores[:1]), run("twin", cores=cores[1:])
        sides = {
            "one process": [lone],
            "two ranks": [run("ranks")],
            "two ranks through gloo": [run("gloo", gloo=True)],
            "two ranks, twice the envs and batch": [run("doubled", *doubled)],
            "two separate runs": [lone, twin],
        }
        print(f"atari_cpu: {', '.join(f'{key}={getattr(preset, key)}' for key in keys)}")
        speeds, windows = take_turns(sides, options.seconds)
        traffic, times = windows["two ranks"], {}
        size = traffic["bytes"] / traffic["updates"]
        print(f"An update has {traffic['calls'] / traffic['updates']:.3g} reductions", end=" ")
        print(f"of {size:,.0f} bytes in all. With nothing else to do, in ms:")
        for name, gloo in (("shared memory", False), ("gloo", True)):
            times[name] = own = side("exchange", str(int(size)), gloo=gloo).answer()
            print(f"  {name:<15}" + ", ".join(f"{key} {ms:.3f}" for key, ms in own.items()))
    alone = 1000 * preset.steps_per_update / speeds["one process"]
    print(f"An estimate, with the envs and batch of one process ({alone:.1f} ms) on each rank:")
    for count in (4, 16, 64):
        ticks = preset.steps_per_update / preset.num_envs
        added = exchange_ms(count, size, ticks, times["gloo"])
        print(f"  {count:>2} ranks: {added:.1f} ms more, {count * alone / (alone + added):.1f}x")


def exchange_ms(ranks: int, size: float, ticks: float, pair: dict[str, float]) -> float:
    """A model of gloo's time for each update of `ticks` ticks, from its times between two ranks.

    A ring takes 2(N − 1) hops, and sends 2(N − 1)/N of the bytes through each rank's link. For two
    ranks that is two hops, and the bytes once. Rank 0 deals with the others one by one.
    """
    hops, share = ranks - 1, 2 * (ranks - 1) / ranks
    copying = max(0, pair["all bytes"] - pair["one number"])
    wire = 1000 * size / _NETWORK_BYTES_PER_SECOND
    return share * (copying + wire) + hops * (pair["one number"] + ticks * pair["order and answer"])


def take_turns(
    sides: dict[str, list[Side]], seconds: float
) -> tuple[dict[str, float], dict[str, dict[str, float]]]:
    """Print each side's speed against the first's. Returns those, and each one's last window."""
    for side in {side for group in sides.values() for side in group}:
        side.answer()
    speeds: dict[str, list[float]] = {name: [] for name in sides}
    last = {}
    for _ in range(ROUNDS):
        for name, group in sides.items():
            for side in group:
                side.ask(seconds)
            windows = [side.answer() for side in group]
            speeds[name].append(sum(window["steps"] / window["seconds"] for window in windows))
            last[name] = windows[0]
    for name, own in speeds.items():
        ratios = [a / b for a, b in zip(own, next(iter(speeds.values())), strict=True)]
        speed, ratio = statistics.median(own), statistics.median(ratios)
        print(
            f"  {name:<38}{speed:>7,.0f} steps/s, "
            f"{ratio:.2f}x ({min(ratios):.2f} to {max(ratios):.2f})"
        )
    return {name: statistics.median(own) for name, own in speeds.items()}, last


def _train(answer: Any, *overrides: str) -> None:
    """Rank 0 trains for as long as it is asked to, and in between keeps the other waiting."""
    from unittest import mock

    from dqn.api.running.launch import start
    from dqn.config.composing.compose import compose
    from dqn.ranks.group import Ranks
    from dqn.training.loop import Loop

    tick, reduce, traffic = Loop.tick, Ranks.reduce, Counter[str]()

    def counted(group: Ranks, tensors: Any, how: Any) -> None:
        traffic["calls"] += 1
        traffic["bytes"] += sum(tensor.nbytes for tensor in tensors)
        reduce(group, tensors, how)

    def windows(loop: Loop) -> Iterator[None]:
        while loop.clock.steps < _UNTIMED_STEPS:
            yield
        answer({})
        for seconds in map(float, sys.stdin):
            steps, updates, started = loop.clock.steps, loop.learner.updates, time.perf_counter()
            traffic.clear()
            while (spent := time.perf_counter() - started) < seconds:
                yield
            made = {"steps": loop.clock.steps - steps, "updates": loop.learner.updates - updates}
            answer({"seconds": spent, **made, **traffic})

    pace: list[Iterator[None]] = []

    def paced(loop: Loop) -> Any:
        pace[:] = pace or [windows(loop)]
        next(pace[0])
        return tick(loop)

    with (
        mock.patch.object(Loop, "tick", paced if os.environ["RANK"] == "0" else tick),
        mock.patch.object(Ranks, "reduce", counted),
    ):
        start(compose(*overrides, "checkpoint_every=0"))


def _exchange(answer: Any, size: str) -> None:
    import torch

    from dqn.common.ranks import Place
    from dqn.ranks.group import joined

    with joined(Place.here()) as group:
        gradients, number = [torch.ones(int(size) // 4)], [torch.ones(1)]
        group.broadcast()
        tasks = {
            "all bytes": lambda: group.reduce(gradients, "mean"),
            "one number": lambda: group.reduce(number, "mean"),
            "order and answer": lambda: (group.broadcast(), group.gather()),
        }
        medians = {}
        for name, task in tasks.items():
            times = []
            for _ in range(200):
                started = time.perf_counter()
                task()
                times.append(1000 * (time.perf_counter() - started))
            medians[name] = statistics.median(times)
        answer(medians)
        sys.stdin.read()


if __name__ == "__main__":
    core, task, *arguments = sys.argv[1:]
    os.sched_setaffinity(0, {int(core)})
    answers = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
    work: Any = {"train": _train, "exchange": _exchange}[task]
    work(lambda figures: print(json.dumps(figures), file=answers), *arguments)
