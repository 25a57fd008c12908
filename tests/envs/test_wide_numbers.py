"""Observations in float64 or int64 are stored as float32, which must not merge them."""

import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete
from gymnasium.vector import SyncVectorEnv

from dqn.common.errors import UserError
from dqn.envs import as_spec

EPOCH = 1_700_000_000


class Shows(gymnasium.Env):
    """Shows `features(step, draw)`, where the draw is made once for each episode."""

    action_space = Discrete(2)

    def __init__(self, features, length=44):
        self.features, self.length = features, length
        self.observation_space = Box(-np.inf, np.inf, np.shape(features(0, 0.0)), np.float64)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps, self.draw = 0, self.np_random.random()
        return np.array(self.features(0, self.draw)), {}

    def step(self, action):
        self.steps += 1
        seen = np.array(self.features(self.steps, self.draw))
        return seen, 0.0, False, self.steps == self.length, {}


MERGED = {
    "milliseconds": lambda t, draw: [draw, 1e3 * (EPOCH + t)],
    "milliseconds as int64": lambda t, draw: [t, 1000 * EPOCH + t],
    "nanoseconds": lambda t, draw: [t, 10**9 * (EPOCH + t)],
    "minutes, on any day": lambda t, draw: [t, EPOCH + 3e7 * draw + 60 * t],
    "a time for each episode": lambda t, draw: [t, EPOCH + 50 * draw],
    "what is scaled to 0": lambda t, draw: [t, 5_000_000 + t % 3],
    "tiny changes, and no others": lambda t, draw: [0, 1 + 1e-9 * t],
}
ORDINARY = {
    "noise": lambda t, draw: [t, np.sin(t + draw)],
    "days in milliseconds": lambda t, draw: [t, 1e3 * (EPOCH + 86_400 * t)],
    "a large constant": lambda t, draw: [t, 1e3 * EPOCH + 1],
    "a constant with rounding errors": lambda t, draw: [t, (1e9 + 0.1 * t) - 0.1 * t],
    "money": lambda t, draw: [t, 1e6 * (1 + 0.01 * np.sin(t)) + 0.01 * draw],
    "settling": lambda t, draw: [1 + 0.3**t, 1e5 + 1e4 * 0.3**t],
    "a small angle": lambda t, draw: [np.cos(1e-5 * t), np.sin(1e-5 * t)],
    "tiny units": lambda t, draw: [1e-12 * t, 1e-12 * draw],
    "rounded by the env": lambda t, draw: np.float32([t, 1e3 * (EPOCH + t)]),
}


def specs(features, length):
    def make():
        return Shows(features, length)

    return as_spec(make), as_spec(SyncVectorEnv([make] * 4))


@pytest.mark.parametrize("length", [44, 1000])
@pytest.mark.parametrize("case", MERGED)
def test_a_feature_that_float32_would_merge_is_refused_with_the_mend(case, length):
    for spec in specs(MERGED[case], length):
        with pytest.raises(UserError, match=r"observation\[1\] has values .*Subtract a starting"):
            spec.make(4)


@pytest.mark.parametrize("case", ORDINARY)
def test_ordinary_wide_numbers_are_accepted(case):
    for spec in specs(ORDINARY[case], 44):
        assert spec.make(4).spaces.fields[0].dtype == "float32"
