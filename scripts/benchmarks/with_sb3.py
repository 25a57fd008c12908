"""Stable-Baselines3, with its own env helpers and policies."""

import sys
from typing import Any

import ale_py
import gymnasium
from stable_baselines3 import DQN
from stable_baselines3.common.env_util import make_atari_env, make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecEnv, VecFrameStack

from benchmarks import work as same
from benchmarks.suite_tasks import TASKS
from benchmarks.work import Advance, Work

_KEYS = (
    *("learning_rate", "buffer_size", "learning_starts", "batch_size", "gamma", "train_freq"),
    *("gradient_steps", "target_update_interval", "exploration_fraction", "exploration_final_eps"),
)
_VALUES = {
    "cartpole_50k": (2.3e-3, 100_000, 1000, 64, 0.99, 256, 128, 10, 0.16, 0.04),
    "mountain_car_120k": (4e-3, 10_000, 1000, 128, 0.98, 16, 8, 600, 0.2, 0.07),
    "acrobot_100k": (6.3e-4, 50_000, 0, 128, 0.99, 4, -1, 250, 0.12, 0.1),
}
_ZOO: dict[str, Any] = {name: dict(zip(_KEYS, row, strict=True)) for name, row in _VALUES.items()}


def setup(work: Work) -> Advance:
    env: VecEnv
    if work.atari:
        gymnasium.register_envs(ale_py)
        pool = SubprocVecEnv if work.envs > 1 else DummyVecEnv
        options = {"start_method": "fork"} if work.envs > 1 else {}
        games = make_atari_env(
            "PongNoFrameskip-v4", work.envs, vec_env_cls=pool, vec_env_kwargs=options
        )
        env = VecFrameStack(games, 4)
    else:
        env = make_vec_env("CartPole-v1", work.envs)
    model = DQN(
        "CnnPolicy" if work.atari else "MlpPolicy",
        env,
        learning_rate=same.LR,
        buffer_size=same.CAPACITY,
        learning_starts=same.WARMUP_STEPS,
        batch_size=same.BATCH_SIZE,
        gamma=same.GAMMA,
        train_freq=max(1, same.STEPS_PER_UPDATE // work.envs),
        gradient_steps=max(1, work.envs // same.STEPS_PER_UPDATE),
        target_update_interval=same.TARGET_PERIOD,
        exploration_initial_eps=same.EPSILON,
        exploration_final_eps=same.EPSILON,
        max_grad_norm=same.MAX_GRAD_NORM,
        device=work.device,
    )

    def advance(steps: int) -> None:
        model.learn(steps, reset_num_timesteps=False)

    return advance


def tuned(name: str, seed: int) -> float:
    """Train with the settings of RL Baselines3 Zoo, and return the final greedy return."""
    task = TASKS[name]
    options: Any = {"policy_kwargs": {"net_arch": [256, 256]}, "seed": seed, "device": "cpu"}
    model = DQN("MlpPolicy", task.env_id, **_ZOO[name], **options).learn(task.steps)
    mean, _ = evaluate_policy(model, make_vec_env(task.env_id, 20, seed=seed + 1000), 20)
    assert not isinstance(mean, list)
    return float(mean)


if __name__ == "__main__":
    print(tuned(sys.argv[1], int(sys.argv[2])))
