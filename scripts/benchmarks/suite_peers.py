"""Prints one peer's score on one task: `python -m benchmarks.suite_peers SIDE TASK SEED STEPS`."""

import math
import sys
from collections.abc import Callable
from typing import Any

import numpy as np
from gymnasium.spaces import Box

from benchmarks.suite_tasks import TASKS, Task

Policy = Callable[[np.ndarray], Any]  # a batch of observations to a batch of actions

_EVALUATION_SEED = 1_000_000  # far from any that training uses


def random(task: Task, seed: int, steps: int) -> Policy:
    space = task.make().action_space
    space.seed(seed)
    return lambda observations: [space.sample() for _ in observations]


def sb3_dqn(task: Task, seed: int, steps: int) -> Policy:
    from stable_baselines3 import DQN

    model = DQN(_network(task), task.make(), seed=seed, device="cpu").learn(steps)
    return lambda observations: model.predict(observations, deterministic=True)[0]


def sb3_ppo(task: Task, seed: int, steps: int) -> Policy:
    """PPO ends with a whole rollout, so it gets up to 2,047 steps more than the others."""
    from stable_baselines3 import PPO
    from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

    plain = DummyVecEnv([task.make])
    # VecNormalize refuses Discrete observations, and CnnPolicy wants its pixels as they come.
    envs = VecNormalize(
        plain, norm_obs=isinstance(plain.observation_space, Box) and not task.pixels
    )
    model = PPO(_network(task), envs, seed=seed, device="cpu").learn(steps)
    return lambda observations: model.predict(envs.normalize_obs(observations), deterministic=True)[
        0
    ]


def _network(task: Task) -> str:
    return "CnnPolicy" if task.pixels else "MlpPolicy"


def evaluate(task: Task, policy: Policy, seed: int) -> float:
    """The mean return. Each env plays the same number of episodes, so short ones weigh no more."""
    count = math.gcd(task.episodes, 50)
    envs = [task.make() for _ in range(count)]
    first_seed = _EVALUATION_SEED + seed * count
    observations = {i: env.reset(seed=first_seed + i)[0] for i, env in enumerate(envs)}
    episodes_left, total = [task.episodes // count] * count, 0.0
    while observations:
        actions = policy(np.stack(list(observations.values())))
        for i, action in zip(list(observations), actions, strict=True):
            observations[i], reward, terminated, truncated, _ = envs[i].step(int(action))
            total += float(reward)
            if terminated or truncated:
                episodes_left[i] -= 1
                if episodes_left[i]:
                    observations[i] = envs[i].reset()[0]
                else:
                    del observations[i]
    return total / task.episodes


PEERS = {peer.__name__: peer for peer in (sb3_dqn, sb3_ppo, random)}

if __name__ == "__main__":
    side, name, seed, steps = sys.argv[1], sys.argv[2], int(sys.argv[3]), int(sys.argv[4])
    print(evaluate(TASKS[name], PEERS[side](TASKS[name], seed, steps), seed))
