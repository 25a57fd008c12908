"""Logs of a poor policy on FrozenLake, whose exact values judge both learning and estimating."""

from pathlib import Path

import gymnasium
import numpy as np
import pandas as pd

import dqn
from dqn.mdp import evaluate_linear, policy_iteration, require_model

ENV, GAMMA = "FrozenLake-v1", 0.99
MODEL = require_model(gymnasium.make(ENV))
OPTIMAL = policy_iteration(MODEL, GAMMA)
# It prefers "right", whatever the state.
LOGGING = np.tile([0.2, 0.2, 0.4, 0.2], (MODEL.num_states, 1))


def value(policy: np.ndarray) -> float:
    """The exact value of a policy: actions [S], or probabilities [S, A]."""
    return float(MODEL.start @ evaluate_linear(MODEL, policy, GAMMA))


def actions_of(run: dqn.Run) -> np.ndarray:
    return run.policy.act_batch(np.arange(MODEL.num_states))


def log(seed: int, steps: int) -> pd.DataFrame:
    env, generator, rows = gymnasium.make(ENV).unwrapped, np.random.default_rng(seed), []
    state, _ = env.reset(seed=seed)
    for action in generator.choice(4, 2 * steps, p=LOGGING[0]).tolist():
        after, reward, terminated, _, _ = env.step(action)
        rows.append((state, action, reward, terminated, after))
        state = env.reset()[0] if terminated else after
        if terminated and len(rows) >= steps:
            break
    return pd.DataFrame(rows, columns=["state", "action", "reward", "terminated", "next_state"])


def trained(data: pd.DataFrame, folder: Path, seed: int) -> dqn.Run:
    return dqn.train(
        ENV, experiment="offline", data=data, seed=seed, run_dir=folder, eval={"every": 0}
    )


def counted_value(data: pd.DataFrame, actions: np.ndarray) -> float:
    """The policy's value in the model that the log's counts give: what a perfect fit would find."""
    own = data[data["action"] == actions[data["state"]]]
    shares = 1 / own.groupby("state")["state"].transform("size")
    moves, rewards = np.zeros((MODEL.num_states,) * 2), np.zeros(MODEL.num_states)
    np.add.at(moves, (own["state"], own["next_state"]), shares * ~own["terminated"])
    np.add.at(rewards, own["state"], shares * own["reward"])
    return float(MODEL.start @ np.linalg.solve(np.eye(len(moves)) - GAMMA * moves, rewards))
