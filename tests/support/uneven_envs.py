"""Envs whose episodes are long, endless or unlike each other, and rules that play them."""

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete, Tuple


class Wait(gymnasium.Env):
    """Shows nothing, and pays 100 at step `length`, whatever is done."""

    observation_space, action_space = Discrete(1), Discrete(2)
    steps = 0  # of all instances

    def __init__(self, length=150):
        self.length = length

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.count = 0
        return 0, {}

    def step(self, action):
        Wait.steps, self.count = Wait.steps + 1, self.count + 1
        return 0, 100.0 * (self.count == self.length), self.count == self.length, False, {}


class Lots(gymnasium.Env):
    """One step, which pays a large prize that the seed decides, and 1 more for action 1."""

    observation_space, action_space = Box(0, 1, (1,)), Discrete(3)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.prize = 10 * int(self.np_random.integers(10_000))
        return np.zeros(1, np.float32), {"action_mask": np.int8([1, 1, 0])}

    def step(self, action):
        info = {"prize": self.prize, "action_mask": np.int8([1, 1, 0])}
        return np.zeros(1, np.float32), self.prize + int(action), True, False, info


class Nested(gymnasium.Env):
    """Pays the sum of its action's parts."""

    observation_space = Dict(
        clock=Box(0, 2, (1,), np.float64), pair=Tuple([Discrete(3), Box(0, 9, (2,), np.int64)])
    )
    action_space = MultiDiscrete([2, 3], start=[1, 5])

    def reset(self, *, seed=None, options=None):
        return {"clock": np.array([0.1]), "pair": (2, np.array([4, 7]))}, {}

    def step(self, action):
        return self.reset()[0], float(sum(action)), True, False, {}


def last_legal(observation, action_mask):
    return np.flatnonzero(action_mask)[-1]


def forbidden(observation):
    return 2
