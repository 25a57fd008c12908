"""One task behind many spaces: walk along a row of cells to a goal. Each step costs 0.2.

The only best action is the step towards the goal, which takes both numbers of the state to know.
"""

import itertools

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple

CELLS = 4
STATES = list(itertools.permutations(range(CELLS), 2))


def hot(cell):
    return np.eye(CELLS, dtype=np.int8)[cell]


def stripe(cell, side=8):
    """A picture with a bright column."""
    return np.tile(np.repeat(hot(cell), side // CELLS), (side, 1)).astype(np.uint8) * 255


def colours(at, goal, axis, side=8):
    return np.stack([stripe(at, side), stripe(goal, side), np.zeros((side, side), np.uint8)], axis)


def pair(dtype, scale=1, shift=0):
    return lambda at, goal: (np.array([at, goal]) * scale + shift).astype(dtype)


VIEWS = {
    "float32": (Box(0, 3, (2,), np.float32), pair(np.float32)),
    "unbounded float64": (Box(-np.inf, np.inf, (2,), np.float64), pair(np.float64)),
    "int32, far from 0": (Box(5000, 8000, (2,), np.int32), pair(np.int32, 1000, 5000)),
    "bool matrix": (Box(0, 1, (2, 4), bool), lambda *state: hot(list(state)).astype(bool)),
    "float16, four axes": (
        Box(0, 1, (2, 1, 2, 2), np.float16),
        lambda *state: hot(list(state)).astype(np.float16).reshape(2, 1, 2, 2),
    ),
    "channels first": (Box(0, 255, (3, 8, 8), np.uint8), lambda *state: colours(*state, 0)),
    "channels last": (Box(0, 255, (8, 8, 3), np.uint8), lambda *state: colours(*state, -1)),
    "Discrete with a start": (Discrete(16, start=5), lambda at, goal: at * CELLS + goal + 5),
    "MultiDiscrete": (MultiDiscrete([4, 4], start=[-5, -5]), pair(np.int64, shift=-5)),
    "MultiBinary": (MultiBinary(8), lambda *state: hot(list(state)).ravel()),
    "Tuple": (Tuple([Discrete(4), Box(0, 3, ())]), lambda at, goal: (at, np.float32(goal))),
    "Dict of an image and a vector": (
        Dict(view=Box(0, 255, (8, 8), np.uint8), task=Dict(goal=Box(0, 3, (1,)))),
        lambda at, goal: {"view": stripe(at), "task": {"goal": np.float32([goal])}},
    ),
}


class Row(gymnasium.Env):
    """Its actions are −1, 0 and 1."""

    action_space = Discrete(3, start=-1)

    def __init__(self, view="float32"):
        self.observation_space, self.show = VIEWS[view]

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.at, self.goal = STATES[self.np_random.integers(len(STATES))]
        self.time = 0
        return self.show(self.at, self.goal), {}

    def step(self, action):
        assert self.action_space.contains(action)
        self.at = min(max(self.at + self.move(action), 0), CELLS - 1)
        self.time += 1
        return self.show(self.at, self.goal), -0.2, self.at == self.goal, self.time >= 20, {}

    def move(self, action):
        return int(action)


class Gears(Row):
    """An action is a direction, −1 to 1, and a gear, 1 or 2. Odd cells need the first gear."""

    action_space = MultiDiscrete([3, 2], start=[-1, 1])

    def move(self, action):
        return int(action[0]) if action[1] == gear(self.at) else 0


def gear(at):
    return 1 if at % 2 else 2


class Cue(gymnasium.Env):
    """Shows one of two signs, then nothing twice, and then pays for naming the sign."""

    observation_space = Box(-1, 1, (1,))
    action_space = Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.sign, self.time = int(self.np_random.integers(2)), 0
        return np.float32([2 * self.sign - 1]), {}

    def step(self, action):
        self.time += 1
        over = self.time == 3
        return np.float32([0]), float(over and action == self.sign), over, False, {}


class Lawful(gymnasium.Wrapper):
    """Fails at the first action that the last mask forbade."""

    steps = 0

    def reset(self, **options):
        observation, info = super().reset(**options)
        self.mask = info["action_mask"].copy()
        return observation, info

    def step(self, action):
        assert self.mask[action], "an illegal action"
        Lawful.steps += 1
        *result, info = super().step(action)
        self.mask = info["action_mask"].copy()
        return *result, info
