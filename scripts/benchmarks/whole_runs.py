"""The parts that time whole processes on their way to a score."""

import argparse
import csv
import itertools
import math
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.race import ENVIRONMENT
from benchmarks.suite_tasks import TASKS

_SECONDS_PER_LOOK = 0.05
_CLASSIC = {"cartpole_50k": [], "mountain_car_120k": [], "acrobot_100k": ["effort=4"]}

Table = list[dict[str, str]]


def train(
    overrides: list[str], limit: float = math.inf, goal: float = math.inf
) -> tuple[float, Table, Table]:
    """Seconds, evaluations and training episodes of `dqn train`.

    It is killed after `limit` seconds, or once an evaluation has the score `goal`. Each evaluation
    also gets `seconds`, which count from the launch and so include the start-up.
    """
    with tempfile.TemporaryDirectory() as folder:
        started, seen_at = time.perf_counter(), list[float]()
        command = [sys.executable, "-m", "dqn", "train", f"run_dir={folder}", *overrides]
        with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
            while True:
                ended, seconds = process.poll() is not None, time.perf_counter() - started
                evaluations = _table(Path(folder, "evaluations.csv"))
                seen_at += [seconds] * (len(evaluations) - len(seen_at))
                reached = any(float(row["return_mean"]) >= goal for row in evaluations)
                if ended or reached or seconds >= limit:
                    break
                time.sleep(_SECONDS_PER_LOOK)
            if process.returncode:
                raise subprocess.CalledProcessError(process.returncode, command)
            process.kill()
        for row, moment in zip(evaluations, seen_at, strict=True):
            row["seconds"] = f"{moment:.0f}"
        return seconds, evaluations, _table(Path(folder, "episodes.csv"))


def _table(file: Path) -> Table:
    """Its whole rows. The last may still be on its way."""
    text = file.read_text() if file.exists() else ""
    return list(csv.DictReader(text.split("\n")[:-1]))


def score(options: argparse.Namespace) -> None:
    for name, untuned in _CLASSIC.items():
        task = TASKS[name]
        ours = {"dqn": ["env=gym", f"env.id={task.env_id}", f"total_steps={task.steps}", *untuned]}
        ours |= {"dqn train": []} if name == "cartpole_50k" else {}
        times: dict[str, list[float]] = {side: [] for side in (*ours, "sb3")}
        print(name)
        for seed, side in itertools.product(range(options.seeds), times):
            started = time.perf_counter()
            if side in ours:
                final = train([*ours[side], f"seed={seed}", "device=cpu"])[1][-1]["return_mean"]
            else:
                command = [options.peer_python, "-m", "benchmarks.with_sb3", name, str(seed)]
                final = subprocess.check_output(command, text=True, env=ENVIRONMENT)
            times[side].append(time.perf_counter() - started)
            print(f"  seed {seed}: {side} {times[side][-1]:.1f} s, return {float(final):.1f}")
        medians = {side: statistics.median(each) for side, each in times.items()}
        for side in ours:
            print(f"  {side} takes {medians[side] / medians['sb3']:.0%} of SB3's median time")


def pong(options: argparse.Namespace) -> None:
    fast = ["experiment=atari_fast", "total_steps=2e6", "eval.every=2e5", "stop_at_return=18"]
    _curves([[*fast, f"seed={seed}"] for seed in range(options.seeds)], options)


def breakout(options: argparse.Namespace) -> None:
    _curves([["experiment=atari_fast", "env.game=breakout", "eval.every=2e6"]], options)


def der(options: argparse.Namespace) -> None:
    games = ("pong", "breakout", "boxing")
    _curves([["experiment=der", f"env.game={game}", "eval.every=0"] for game in games], options)


def _curves(runs: list[list[str]], options: argparse.Namespace) -> None:
    shortened = [f"total_steps={options.steps}"] if options.steps else []
    limit = options.cutoff / len(runs)
    for overrides in runs:
        seconds, evaluations, episodes = train(
            [*overrides, f"device={options.device}", *shortened], limit
        )
        print(f"{' '.join(overrides)}: {'cut off at ' if seconds >= limit else ''}{seconds:.0f} s")
        for row in evaluations:
            print(f"  step {row['step']:>9}  {row['seconds']:>4} s  {row['return_mean']}")
        if games := episodes[-100:]:
            mean = statistics.mean(float(row["return"]) for row in games)
            print(
                f"  the last {len(games)} training games, to step {games[-1]['step']}: {mean:.1f}"
            )
