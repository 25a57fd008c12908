"""Whole runs on 4,096 envs of tensors, in turn with the default run on Gymnasium's CartPole."""

import argparse
import contextlib
import io
import statistics
import tempfile
import time
from itertools import pairwise
from typing import Any, NamedTuple

import dqn

ENVS = DEFAULT, TENSORS = "cartpole", "tensor_cartpole"


class Result(NamedTuple):
    training: float  # steps/s in the median stretch between two logs, which holds no evaluation
    whole: float  # steps/s from the first step to the last
    score: float


class Stopwatch(dqn.Callback):
    """Reads the clock only when a log is due, since the host has then waited for the device."""

    def __init__(self, device: str) -> None:
        # A GPU works while the process waits. On a CPU, other processes do not count this way.
        self._clock = time.process_time if device == "cpu" else time.perf_counter
        self.times: dict[int, float] = {}  # by step

    def on_start(self, run: Any) -> None:
        self.times[0] = self._clock()

    def on_log(self, run: Any, step: int, scalars: dict[str, float]) -> None:
        if "speed/steps_per_second" in scalars:
            self.times.setdefault(step, self._clock())

    def on_training_end(self, run: Any) -> None:
        self.times.setdefault(run.step, self._clock())


def tensors(options: argparse.Namespace) -> float:
    """Print the speeds, and return that of the tensors in training."""
    results: dict[str, list[Result]] = {env: [] for env in ENVS}
    for seed in options.seed:
        for env in ENVS:
            results[env].append(result := _run(env, seed, options))
            print(
                f"  seed {seed}, env={env}: {result.training:,.0f} steps/s in training, "
                f"{result.whole:,.0f} with evaluations, final return {result.score:.0f}"
            )
    training = {env: statistics.median(run.training for run in results[env]) for env in ENVS}
    whole = {env: statistics.median(run.whole for run in results[env]) for env in ENVS}
    print(
        f"  env={TENSORS} makes {training[TENSORS] / training[DEFAULT]:.1f}x the default's steps/s "
        f"in training, and {whole[TENSORS] / whole[DEFAULT]:.1f}x with evaluations"
    )
    return training[TENSORS]


def _run(env: str, seed: int, options: argparse.Namespace) -> Result:
    stopwatch = Stopwatch(options.device)
    keys = {"seed": seed, "device": options.device, "threads": 1, "callbacks": [stopwatch]}
    keys |= {"total_steps": options.steps} if options.steps else {}
    with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(io.StringIO()):
        score = dqn.train(env, run_dir=folder, **keys).summary["eval_return_mean"]
    times = stopwatch.times
    speeds = [(end - start) / (times[end] - times[start]) for start, end in pairwise(times)]
    last = max(times)
    return Result(statistics.median(speeds), last / (times[last] - times[0]), score)
