"""Envs such as a user writes. Workers import this too, so it leaves torch alone."""

import itertools

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Discrete


class Drift(gymnasium.Env):
    """Its `fault` shows at step number `at` of its life."""

    observation_space = Box(-1, 1, (2,))
    action_space = Discrete(2, start=5)

    def __init__(self, fault=None, at=80):
        self.fault, self.at, self.age = fault, at, 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.look(), {}

    def look(self):
        return self.np_random.uniform(-1, 1, 2).astype(np.float32)

    def step(self, action):
        self.age += 1
        fault = self.fault if self.age == self.at else None
        if fault == "crash":
            raise ZeroDivisionError("the bridge is out")
        observation = {"nan": np.float32([0, np.nan]), "shape": np.zeros(3)}.get(fault, self.look())
        reward = np.nan if fault == "reward" else float(action == 6)
        return observation, reward, self.np_random.random() < 0.1, False, {}


class Unseeded(Drift):
    tickets = itertools.count()

    def look(self):
        return np.float32([np.sin(next(self.tickets)), 0])
