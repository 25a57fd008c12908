"""What an agent does, and what it thinks that is worth, must not depend on units."""

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Discrete
from harness import TINY, loop_of, settings

from dqn.acting import QFunction
from dqn.envs import GymEnv

AGENTS = [
    "head=scalar",
    "head=scalar replay=prioritized target_sync=soft seeds=2",
    "head=scalar head.loss=huber target=munchausen dueling=none",
    "head=scalar exploration=noisy stream_hidden=8 replay=rank",
    "head=scalar exploration=boltzmann target=expected_sarsa",
    "head=categorical replay=prioritized target=munchausen",
    "head=logistic replay=prioritized seeds=2",
    "head=hl_gauss replay=prioritized returns=retrace target=munchausen seeds=2",
    "head=quantile head.kappa=1 dueling=max",
    "head=implicit target=munchausen",
    "learner=pqn learner.rollout_steps=16 seeds=2",
    "learner=pqn learner.rollout_steps=16 head=categorical",
]


class Drift(gymnasium.Env):
    """Three features that wander and one that stands still, each in the units given."""

    observation_space, action_space = Box(-np.inf, np.inf, (4,)), Discrete(3)

    def __init__(self, reward_unit, unit, origin, actions):
        self.reward_unit, self.unit, self.origin, self.actions = reward_unit, unit, origin, actions

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state = np.append(self.np_random.normal(size=3), 0.7)
        return np.float32(self.state * self.unit + self.origin), {}

    def step(self, action):
        self.actions(action)
        reward = self.reward_unit * (self.state[action] + 0.5)
        self.state[:3] = 0.5 * self.state[:3] + self.np_random.normal(size=3)
        ends = self.np_random.random() < 0.1
        return np.float32(self.state * self.unit + self.origin), reward, ends, False, {}


def actions_and_values(config, reward_unit=1.0, unit=1.0, origin=0.0):
    actions = []
    units = {"reward_unit": reward_unit, "unit": unit, "origin": origin}
    spec = GymEnv(lambda: Drift(**units, actions=lambda action: actions.append(action)), workers=0)
    loop = loop_of(config, spec)
    actions.clear()
    loop.run()
    assert loop.learner.updates >= 10
    states = np.random.default_rng(0).normal(size=(4 * config.seeds, 1, 4)) * [1, 1, 1, 0]
    stacks = (torch.tensor((states + np.array([0, 0, 0, 0.7])) * unit + origin).float(),)
    with torch.no_grad():
        q = QFunction(loop.learner.encoder, loop.learner.network.view(noisy=False))(stacks)
    return actions, q.double().numpy() / reward_unit


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(len(AGENTS)), ids=AGENTS)
def test_units_change_neither_actions_nor_values(seed):
    config = settings(*TINY, "env=gym", "env.id=CartPole-v1", *AGENTS[seed].split())
    config = config.changed(seed=seed, total_steps=120, warmup_steps=16, batch_size=16)
    actions, values = actions_and_values(config)
    assert len(set(actions)) == 3
    assert np.ptp(values) > 1e-3
    rng = np.random.default_rng(seed)
    unit = 10 ** rng.uniform(-3, 4, 4)
    for units in (
        {"reward_unit": 1e-3},
        {"reward_unit": 1e4},
        {
            "reward_unit": 10 ** rng.uniform(-3, 4),
            "unit": unit,
            "origin": unit * rng.normal(0, 9, 4),
        },
    ):
        other_actions, other_values = actions_and_values(config, **units)
        assert other_actions == actions
        assert other_values == pytest.approx(values, abs=0.01 * np.abs(values).max())


def test_an_unscaled_agent_does_depend_on_its_units():
    config = settings(*TINY, "env=gym", "env.id=CartPole-v1", "scale_values=false")
    _, values = actions_and_values(config)
    assert actions_and_values(config, 1e4)[1] != pytest.approx(values, abs=0.1 * values.max())
