"""A small stochastic MDP, its values by plain sweeps, and agents to put on it."""

from pathlib import Path

import numpy as np
import torch
from harness import settings

from dqn.acting import QFunction

EXAMPLES = Path(__file__).parents[2] / "docs" / "examples"
GAMMA = 0.7
# state: action: (probability, next state or None for the end, reward)
MOVES = {
    0: {0: [(0.8, 1, 0), (0.2, 0, 1)], 1: [(0.5, 2, -1), (0.5, 0, 0)]},
    1: {0: [(0.7, 2, 2), (0.3, 0, 1)], 1: [(0.5, None, -3), (0.5, 1, -4)]},
    2: {0: [(0.6, 0, -2), (0.4, 1, -3)], 1: [(0.75, 1, 3), (0.25, None, 2)]},
}


def as_data(moves):
    def outcome(p, to, reward):
        return {"p": p, "reward": reward} | ({"end": True} if to is None else {"to": f"s{to}"})

    return {
        "transitions": {
            f"s{state}": {f"a{a}": [outcome(*row) for row in rows] for a, rows in actions.items()}
            for state, actions in moves.items()
        }
    }


def swept_q(epsilon=0.0, value=lambda q: q.max(1)):
    """The fixed point of ε-greedy control on `MOVES`, without the solvers under test."""
    q = np.zeros((3, 2))
    for _ in range(100):
        v = dict(enumerate((1 - epsilon) * value(q) + epsilon * q.mean(1))) | {None: 0}
        for state, action in np.ndindex(3, 2):
            q[state, action] = sum(p * (r + GAMMA * v[to]) for p, to, r in MOVES[state][action])
    return q


def part(name, **arguments):
    return {"_target_": f"dqn.{name}", **arguments}


def on_mdp(moves=MOVES, learner="tabular", epsilon=0.5, **changes):
    base = settings("env=mdp", f"env.file={EXAMPLES}/robot.yaml", f"learner={learner}")
    return base.changed(
        **{
            "env": base.env | {"data": as_data(moves)},
            "gamma": GAMMA,
            "exploration": part("exploration.EpsilonGreedy", epsilon=epsilon),
            "eval": base.eval.model_dump() | {"every": 0, "final_episodes": 1, "max_steps": 3},
        }
        | changes
    )


def q_function(loop):
    return QFunction(loop.learner.encoder, loop.learner.network.view(noisy=False))


def learnt_q(loop, states=3):
    """[members, states, actions]"""
    members = loop.learner.network.size
    with torch.no_grad():
        q = q_function(loop)((torch.arange(states).repeat(members).unsqueeze(1),))
    return q.view(members, states, -1).numpy()
