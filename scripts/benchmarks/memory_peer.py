"""Trains sb3-contrib's RecurrentPPO with its defaults, until it solves a task or time is up.

`python -m benchmarks.memory_peer TASK SEED SECONDS` prints a line for each evaluation: the steps,
the CPU seconds that training has taken, and the mean return of 20 greedy episodes.
"""

import sys
import time

import gymnasium as gym
import numpy as np
from sb3_contrib import RecurrentPPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy

from benchmarks.memory_tasks import TASKS

_STEPS_BETWEEN_EVALUATIONS = 2560


def train(task: str, seed: int, limit: float) -> None:
    name, goal = TASKS[task]
    model = RecurrentPPO("MlpLstmPolicy", gym.make(name), seed=seed, device="cpu")
    envs = make_vec_env(lambda: gym.make(name), n_envs=20, seed=seed + 1_000_000)
    seconds, score = 0.0, -float("inf")
    while seconds < limit and score < goal:
        started = time.process_time()
        model.learn(_STEPS_BETWEEN_EVALUATIONS, reset_num_timesteps=False)
        seconds += time.process_time() - started
        returns, _ = evaluate_policy(model, envs, n_eval_episodes=20, return_episode_rewards=True)
        score = float(np.mean(returns))
        print(model.num_timesteps, f"{seconds:.1f}", f"{score:.4f}", flush=True)


if __name__ == "__main__":
    train(sys.argv[1], int(sys.argv[2]), float(sys.argv[3]))
