"""Small envs that misbehave on request, and ways to play a batch. Workers import this too."""

import itertools
import os
import signal
import sys
import time

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Discrete


class Walk(gymnasium.Env):
    """Shows (steps so far, a random number), always in the same array.

    `twist(result)` changes what step number `at` returns.
    """

    observation_space = Box(0, np.inf, (2,))
    action_space = Discrete(3)

    def __init__(self, length=5, delay=0.0, twist=None, at=3):
        self.length, self.delay, self.twist, self.at = length, delay, twist, at
        self.shown = np.zeros(2, np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.shown[:] = 0, self.np_random.random()
        return self.shown, {}

    def step(self, action):
        if self.delay:
            time.sleep(self.delay)
        self.shown[:] = self.shown[0] + 1, self.np_random.random() + action
        result = [self.shown, float(action), bool(self.shown[0] >= self.length), False, {}]
        if self.twist and self.shown[0] == self.at:
            self.twist(result)
        return tuple(result)


class Unrepeatable(Walk):
    """Its rewards come from outside the seed."""

    tickets = itertools.count()

    def step(self, action):
        observation, _, *rest = super().step(action)
        return observation, next(self.tickets), *rest


def setting(position, value):
    return lambda result: result.__setitem__(position, value)


def report_torch(result):
    result[1] = float("torch" in sys.modules)


def crash(_):
    raise ZeroDivisionError("the bridge is out")


def die(_):
    os.kill(os.getpid(), signal.SIGKILL)


def hang(_):
    print("hanging", os.getpid(), flush=True)
    time.sleep(600)


def tick(envs, actions):
    envs.send(np.array(np.broadcast_to(actions, envs.count)))
    return envs.recv()


def play(envs, step, ticks, seed=0):
    """The steps that follow `step` under random legal actions."""
    rng, steps = np.random.default_rng(seed), []
    for _ in range(ticks):
        scores = rng.random((envs.count, envs.spaces.actions.count))
        step = tick(envs, (scores if step.mask is None else scores * step.mask).argmax(1))
        steps.append(step)
    return steps


def played_back(envs, state, step):
    """Whether all of `envs` come back to where `state` was taken, and showed `step`."""
    envs.load_state_dict(state)
    return not envs.play_back(step)[0].any()


def assert_same(steps, others):
    np.testing.assert_equal([vars(step) for step in steps], [vars(step) for step in others])
