"""Logs of a poor policy on FrozenLake, whose exact values judge both learning and estimating."""

from pathlib import Path

import gymnasium
import numpy as np
import pandas as pd

import dqn
from dqn.mdp import evaluate_linear, model_of, policy_iteration

ENV, GAMMA, STEPS = "FrozenLake-v1", 0.99, 100_000
MODEL = model_of(gymnasium.make(ENV))
assert MODEL is not None
OPTIMAL = policy_iteration(MODEL, GAMMA)
# It prefers "right", whatever the state.
LOGGING = np.tile([0.2, 0.2, 0.4, 0.2], (MODEL.num_states, 1))


def value(policy: np.ndarray) -> float:
    """The exact value of a policy: actions [S], or probabilities [S, A]."""
    return float(MODEL.start @ evaluate_linear(MODEL, policy, GAMMA))


def actions_of(run: dqn.Run) -> np.ndarray:
    return run.policy.act_batch(np.arange(MODEL.num_states))


def log(seed: int) -> pd.DataFrame:
    env, generator, rows = gymnasium.make(ENV).unwrapped, np.random.default_rng(seed), []
    state, _ = env.reset(seed=seed)
    for action in generator.choice(4, 2 * STEPS, p=LOGGING[0]).tolist():
        after, reward, terminated, _, _ = env.step(action)
        rows.append((state, action, reward, terminated, after))
        state = env.reset()[0] if terminated else after
        if terminated and len(rows) >= STEPS:
            break
    return pd.DataFrame(rows, columns=["state", "action", "reward", "terminated", "next_state"])


def trained(data: pd.DataFrame, folder: Path, seed: int, **settings: object) -> dqn.Run:
    quiet = {"every": 0}
    return dqn.train(
        ENV, experiment="offline", data=data, seed=seed, run_dir=folder, eval=quiet, **settings
    )
