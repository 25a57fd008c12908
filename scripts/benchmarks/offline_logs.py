"""The logs that the offline benchmarks learn from. Each is made once, in the folder given."""

from pathlib import Path

import pandas as pd

import dqn

# The env, and the steps after which the default agent plays it well and poorly.
TASKS = {
    "lunar_lander": ("LunarLander-v3", 100_000, 3_000),
    "cartpole": ("CartPole-v1", 30_000, 500),
}
# Whose play, its share of random actions, and how many episodes.
MIXED = {
    "cartpole": [("good", 0.3, 20), ("poor", 0.3, 100), ("poor", 1.0, 400)],
    "lunar_lander": [("good", 0.1, 50), ("poor", 0.1, 30), ("poor", 1.0, 150)],
}


def player(folder: Path, task: str, quality: str) -> Path:
    env, good, poor = TASKS[task]
    if not (run := folder / f"{task}_{quality}").exists():
        steps = good if quality == "good" else poor
        dqn.train(env, total_steps=steps, run_dir=run, eval={"every": 0})
    return run


def recorded(folder: Path, task: str, quality: str, epsilon: float, episodes: int) -> Path:
    if not (file := folder / f"{task}_{quality}_{epsilon}_{episodes}.csv").exists():
        dqn.record(player(folder, task, quality), file, episodes, epsilon=epsilon, max_steps=500)
    return file


def mixed(folder: Path, task: str) -> Path:
    """Good, poor and random play, in one table."""
    if not (file := folder / f"{task}_mixed.csv").exists():
        parts = [pd.read_csv(recorded(folder, task, *part)) for part in MIXED[task]]
        # Each part counts its episodes from 0, and the flags tell where one ends.
        pd.concat(parts).drop(columns=["episode", "step"], errors="ignore").to_csv(
            file, index=False
        )
    return file
