"""Stable-Baselines3, with its own env helpers and policies."""

import sys

import ale_py
import gymnasium
from stable_baselines3 import DQN
from stable_baselines3.common.env_util import make_atari_env, make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecEnv, VecFrameStack

from benchmarks import work as same
from benchmarks.work import Advance, Work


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


def tuned_cartpole(seed: int) -> float:
    """The settings of RL Baselines3 Zoo. Returns the final greedy return."""
    model = DQN(
        "MlpPolicy",
        "CartPole-v1",
        learning_rate=2.3e-3,
        buffer_size=100_000,
        learning_starts=1000,
        batch_size=64,
        train_freq=256,
        gradient_steps=128,
        target_update_interval=10,
        exploration_fraction=0.16,
        exploration_final_eps=0.04,
        policy_kwargs={"net_arch": [256, 256]},
        seed=seed,
        device="cpu",
    ).learn(50_000)
    mean, _ = evaluate_policy(model, make_vec_env("CartPole-v1", 20, seed=seed + 1000), 20)
    assert not isinstance(mean, list)
    return float(mean)


if __name__ == "__main__":
    print(tuned_cartpole(int(sys.argv[1])))
