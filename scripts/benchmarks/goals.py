"""The parts `goals` and `deep_sea`: the figures and plots of docs/goals.md and docs/ensemble.md."""

import argparse
import contextlib
import io
import subprocess
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

import dqn
from benchmarks.race import ENVIRONMENT

_IMAGES = Path(__file__).parents[2] / "docs" / "images"
_BLUE, _ORANGE, _GREY = "#0072b2", "#d55e00", "#777777"
_GOAL_STEPS, _EPISODES, _WINDOW = 30_000, 10_000, 100
_MOST_SEEDS = {"hindsight=none": 1, "Stable-Baselines3": 3}


class _Reaching(dqn.Callback):
    """Keeps steps, CPU seconds, seconds and the share of goals reached, at each evaluation."""

    def __init__(self, bits: int) -> None:
        self.bits, self.rows = bits, [(0.0, 0.0, 0.0, 0.0)]

    def on_start(self, run: Any) -> None:
        self.since = self.until = _clocks()

    def on_tick(self, run: Any) -> None:
        self.until = _clocks()  # An evaluation comes after this, in the same tick.

    def on_evaluation(self, run: Any, evaluation: Any) -> bool:
        cpu, wall = self.rows[-1][1:3] + (self.until - self.since)
        share = float(np.mean(np.array(evaluation.returns) > -self.bits))
        self.rows += [] if evaluation.final else [(evaluation.step, cpu, wall, share)]
        self.since = self.until = _clocks()
        return share >= 0.95 or evaluation.step >= _GOAL_STEPS


class _Diving(dqn.Callback):
    """Keeps each episode's streak, and stops once most of the latest episodes find the prize."""

    def __init__(self, size: int) -> None:
        self.size, self.streaks = size, list[int]()

    def on_episode(self, run: Any, episode: Any) -> bool:
        self.streaks.append(episode.info["streak"])
        return self.streaks[-_WINDOW:].count(self.size) > _WINDOW / 2


def _clocks() -> np.ndarray:
    return np.array([time.process_time(), time.perf_counter()])


def _train(task: str, seed: int, overrides: list[str], callback: dqn.Callback) -> dict[str, Any]:
    env = ["env=gym", f"env.id=benchmarks.goal_tasks:{task}", "env.workers=0"]
    with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(io.StringIO()):
        keys: dict[str, Any] = {"seed": seed, "device": "cpu", "threads": 1, "run_dir": folder}
        return dict(dqn.train(overrides=[*env, *overrides], callbacks=[callback], **keys).summary)


def _panels(titles: list[str], x: str, y: str) -> tuple[Figure, Any]:
    figure = Figure(figsize=(8, 3), layout="constrained")
    panels = figure.subplots(1, len(titles))
    for panel, title in zip(panels, titles, strict=True):
        panel.set(title=title, xlabel=x)
        panel.spines[["top", "right"]].set_visible(False)
    panels[0].set_ylabel(y)
    return figure, panels


def goals(options: argparse.Namespace) -> None:
    """Bit flipping until 95% of 200 goals are reached, with and without hindsight."""
    figure, panels = _panels(["15 bits", "25 bits"], "CPU seconds of training", "goals reached")
    sides = {"hindsight=future": _BLUE, "hindsight=none": _GREY, "Stable-Baselines3": _ORANGE}
    for panel, bits in zip(panels, (15, 25), strict=True):
        for side, color in sides.items():
            is_peer = not side.startswith("hindsight")
            if is_peer and (bits > 15 or "sb3" not in options.peers):
                continue
            for seed in range(min(options.seeds, _MOST_SEEDS.get(side, options.seeds))):
                rows = _sb3(options, bits, seed) if is_peer else _flip(bits, seed, side)
                steps, cpu, wall, share = rows[-1]
                print(
                    f"{bits} bits, {side}, seed {seed}: {share:.1%} after {steps:,.0f} steps, "
                    f"{cpu:.1f} CPU seconds and {wall:.1f} seconds"
                )
                panel.plot(rows[:, 1], rows[:, 3], color, label=None if seed else side)
    panels[0].legend(frameon=False, loc="lower right", bbox_to_anchor=(1, 0.05))
    figure.savefig(_IMAGES / "goals.png", dpi=90)


def _flip(bits: int, seed: int, side: str) -> np.ndarray:
    evaluation = ["eval.every=1000", "eval.episodes=200", "eval.final_episodes=2"]
    overrides = [f"+env.kwargs.bits={bits}", side, "eval.num_envs=100", *evaluation]
    _train("BitFlipping", seed, overrides, reaching := _Reaching(bits))
    return np.array(reaching.rows)


def _sb3(options: argparse.Namespace, bits: int, seed: int) -> np.ndarray:
    command = [options.peer_python, "-m", "benchmarks.goals_sb3", str(bits), str(seed), "120"]
    printed = subprocess.check_output(command, text=True, env=ENVIRONMENT)
    return np.loadtxt(["0 0 0 0", *printed.splitlines()])


def deep_sea(options: argparse.Namespace) -> None:
    """Deep Sea for at most 10,000 episodes, with the ensemble and with ε-greedy."""
    figure, panels = _panels(["size 20", "size 30"], "episodes", "longest streak to the right")
    sides = {"ensemble": (_BLUE, options.seeds), "epsilon_greedy": (_GREY, 1)}
    for panel, size in zip(panels, (20, 30), strict=True):
        overrides = [f"+env.kwargs.size={size}", f"total_steps={size * _EPISODES}", "eval.every=0"]
        overrides += ["encoder.images=pictures", "eval.final_episodes=1"]
        for side, (color, seeds) in sides.items():
            for seed in range(seeds):
                diving, began = _Diving(size), time.process_time()
                changes = [*overrides, f"exploration={side}", f"+env.kwargs.layout={seed}"]
                score = _train("DeepSea", seed, changes, diving)["eval_return_mean"]
                longest = np.maximum.accumulate(diving.streaks)
                first = f"in episode {longest.argmax() + 1:,}" if longest[-1] == size else "never"
                print(
                    f"size {size}, {side}, seed {seed}: prize found {first}; longest streak "
                    f"{longest[-1]}; greedy return {score:.3f} after {len(longest):,} episodes "
                    f"and {time.process_time() - began:.0f} CPU seconds"
                )
                panel.plot(longest, color, label=None if seed else f"exploration={side}")
        panel.set(ylim=(0, size + 1), yticks=range(0, size + 1, 5))
    panels[0].legend(frameon=False, loc="lower right")
    figure.savefig(_IMAGES / "ensemble.png", dpi=90)
