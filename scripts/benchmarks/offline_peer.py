"""d3rlpy's DiscreteCQL with its defaults, on a table that `dqn record` wrote.

It needs a Python of its own, since d3rlpy pins an older Gymnasium. It prints one line of JSON.
"""

import json
import sys
import time

import d3rlpy
import gymnasium
import numpy as np
import pandas as pd
import torch


def main(file: str, env_id: str, updates: int, seed: int, episodes: int) -> None:
    torch.set_num_threads(1)
    d3rlpy.seed(seed)
    table = pd.read_csv(file)
    others = {"action", "reward", "terminated", "truncated", "episode", "step"}
    features = [name for name in table if name not in others and not name.startswith("next_")]
    terminated = table["terminated"].to_numpy(bool)
    data = d3rlpy.dataset.MDPDataset(
        table[features].to_numpy(np.float32),
        table["action"].to_numpy(),
        table["reward"].to_numpy(np.float32),
        terminated,
        table["truncated"].to_numpy(bool) & ~terminated,
    )
    agent = d3rlpy.algos.DiscreteCQLConfig().create()
    logger = d3rlpy.logging.NoopAdapterFactory()
    agent.fit(data, updates, updates, logger_adapter=logger, show_progress=False)
    seconds = time.process_time()

    envs = [gymnasium.make(env_id) for _ in range(episodes)]
    playing = {env: env.reset(seed=1000 * seed + index)[0] for index, env in enumerate(envs)}
    total = 0.0
    while playing:
        actions = agent.predict(np.array(list(playing.values())))
        for env, action in zip(list(playing), actions, strict=True):
            playing[env], reward, ended, cut, _ = env.step(int(action))
            total += float(reward)
            if ended or cut:
                del playing[env]
    print(json.dumps({"score": total / episodes, "cpu_seconds": seconds}))


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], *map(int, sys.argv[3:]))
