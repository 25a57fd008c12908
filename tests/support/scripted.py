"""Envs and ticks whose every number is known in advance."""

import itertools
import types

import gymnasium
import numpy as np
import torch

from dqn.acting import QFunction, Timestep
from dqn.envs import GymEnv, Spaces
from dqn.envs.actions import Actions
from dqn.envs.fields import fields_of
from dqn.networks import Population
from dqn.replay import Needs, Reader, Ring, Steps

NUMBER = gymnasium.spaces.Box(-np.inf, np.inf, (1,))


def number_spaces(stack=1, masked=False):
    return Spaces(tuple(fields_of(NUMBER)), Actions.of(gymnasium.spaces.Discrete(2)), stack, masked)


def tick(obs, reward=0.0, terminal=False, last=False, first=False):
    """One env's tick."""
    numbers = (torch.tensor([float(number)]) for number in (reward, not terminal))
    flags = (torch.tensor([flag]) for flag in (first, last or terminal))
    return Timestep((torch.tensor([[float(obs)]]),), *numbers, *flags)


def reader_of(ring, gamma=0.99, window_steps=0, **options):
    """Reads returns as long as the ring's lookahead."""
    reader = Reader(ring.lookahead, gamma, **options)
    reader.plan(Needs(window_steps))
    reader.attach(ring)
    return reader


def ends_of_returns(ring):
    """The row on which the return of each of a log's `ring.starts` is bootstrapped."""
    reader = reader_of(ring)
    steps = Steps(ring, ring.around(ring.starts, 0, ring.lookahead + 1))
    return reader.batch(steps, lambda steps: steps.rows).next_obs


def ring_of(ticks, capacity=100, stack=1, sampler=None, **options):
    ring = Ring(number_spaces(stack), capacity, envs=1, **options)
    if sampler:
        sampler.attach(ring)
    for step in ticks:
        rows = ring.add(step, torch.zeros(1, dtype=torch.int64))
        if sampler:
            sampler.admit(*rows)
    return ring


def valuing(function):
    """An agent whose values [B, A] are `function` of the stacks."""

    class Valuing(QFunction):
        def values(self, stacks):
            return types.SimpleNamespace(q=function(stacks))

    return Valuing(torch.nn.Identity(), Population([torch.nn.Identity()]))


class Counting(gymnasium.Env):
    """Shows the number of steps so far, pays `reward` for each, and ends after `length`."""

    observation_space = NUMBER
    action_space = gymnasium.spaces.Discrete(2)

    def __init__(self, length, reward=1.0):
        self.length, self.reward = length, reward

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.count = 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.count += 1
        return np.float32([self.count]), self.reward, self.count == self.length, False, {}


def counting(*lengths, reward=1.0, **options):
    """Envs of each of `lengths` in turn."""
    turns = itertools.cycle(lengths)
    return GymEnv(lambda: Counting(next(turns), reward), action_mask=False, workers=0, **options)


class Pictures(gymnasium.Env):
    """Random images, rewards, masks and endings. An illegal action raises."""

    action_space = gymnasium.spaces.Discrete(3)

    def __init__(self, side=42):
        self.observation_space = gymnasium.spaces.Box(0, 255, (side, side), np.uint8)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self._show()

    def step(self, action):
        assert self.mask[action]
        obs, info = self._show()
        terminated, truncated = self.np_random.random(2) < 0.1
        return obs, self.np_random.random() / 10, terminated, truncated, info

    def _show(self):
        self.mask = np.arange(3) != self.np_random.integers(4)
        picture = self.np_random.integers(0, 256, self.observation_space.shape, np.uint8)
        return picture, {"action_mask": self.mask}


def pictures(side=42):
    return GymEnv(Pictures, {"side": side}, frame_stack=2, action_mask=True, workers=0)
