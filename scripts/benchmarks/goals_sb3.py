"""Stable-Baselines3's DQN with hindsight on bit flipping, until it reaches 95% of its goals.

`python -m benchmarks.goals_sb3 BITS SEED SECONDS` prints the steps, the CPU seconds, the seconds
on the clock and the share of goals reached at each evaluation. Evaluations are not counted.
"""

import sys
import time

import numpy as np
import torch
from stable_baselines3 import DQN, HerReplayBuffer

from benchmarks.goal_tasks import BitFlipping

_EPISODES, _EVERY = 200, 1000


def success(model: DQN, bits: int) -> float:
    envs = [BitFlipping(bits) for _ in range(_EPISODES)]
    seen = [env.reset(seed=10**6 + index)[0] for index, env in enumerate(envs)]
    reached = np.zeros(_EPISODES, bool)
    for _ in range(bits):
        batch = {key: np.stack([each[key] for each in seen]) for key in seen[0]}
        for index, action in enumerate(model.predict(batch, deterministic=True)[0]):
            seen[index], _, terminated, _, _ = envs[index].step(action)
            reached[index] |= terminated
    return float(reached.mean())


def main(bits: int, seed: int, seconds: int) -> None:
    torch.set_num_threads(1)
    # Its default of 10,000 steps between target copies would be far slower on this task.
    model = DQN(
        "MultiInputPolicy",
        BitFlipping(bits),
        replay_buffer_class=HerReplayBuffer,
        learning_rate=1e-3,
        batch_size=128,
        buffer_size=100_000,
        target_update_interval=500,
        exploration_fraction=1e-3,
        policy_kwargs={"net_arch": [128, 128]},
        seed=seed,
        device="cpu",
    )
    cpu = wall = share = 0.0
    while share < 0.95 and cpu < seconds:
        began = time.process_time(), time.perf_counter()
        model.learn(_EVERY, reset_num_timesteps=False)
        cpu, wall = cpu + time.process_time() - began[0], wall + time.perf_counter() - began[1]
        share = success(model, bits)
        print(model.num_timesteps, round(cpu, 1), round(wall, 1), share, flush=True)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
