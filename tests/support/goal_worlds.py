"""Small envs with goals, each awkward in its own way."""

import gymnasium
import numpy as np
from gymnasium import spaces
from torch import nn

import dqn

CELLS, PIT = 6, 0


class Line(gymnasium.Env):
    """Walk to a goal on a line. A pit at one end kills, and a step right has a toll in `info`."""

    def __init__(self, ends=True, pit=True, toll=0.25, masked=False, dense=False, limit=7):
        goal = spaces.Box(0, CELLS - 1, (1,), np.int64)
        clock = spaces.Box(0, limit, (1,))
        keys = {"achieved_goal": goal, "desired_goal": goal, "observation": clock}
        self.observation_space, self.action_space = spaces.Dict(keys), spaces.Discrete(3)
        self.ends, self.pit, self.toll, self.masked = ends, pit, toll, masked
        self.dense, self.limit = dense, limit

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        (self.cell, self.goal), self.steps = self.np_random.integers(1, CELLS, size=2), 0
        return self.seen(), self.info(0)

    def step(self, action):
        self.cell, self.steps = min(max(self.cell + action - 1, 0), CELLS - 1), self.steps + 1
        seen, info = self.seen(), self.info(action)
        reward, terminated = self.outcome(self.cell, self.goal, action)
        return seen, reward, terminated, self.steps == self.limit, info

    def outcome(self, cell, goal, action):
        """The reward of a step, and whether it terminates: the truth that tests compare with."""
        gap, fell = abs(cell - goal), self.pit and cell == PIT
        reached = gap <= 1 if self.dense else gap == 0
        reward = -float(gap if self.dense else gap > 0) - self.toll * (action == 2)
        return reward, bool(fell or (self.ends and reached))

    def compute_reward(self, achieved_goal, desired_goal, info):
        assert achieved_goal.dtype == desired_goal.dtype == np.int64
        gap = np.abs(achieved_goal - desired_goal)[..., 0]
        toll = info.get("toll", 0) if isinstance(info, dict) else [i.get("toll", 0) for i in info]
        return -(gap if self.dense else gap > 0).astype(float) - toll

    def seen(self):
        goals = {"achieved_goal": np.array([self.cell]), "desired_goal": np.array([self.goal])}
        return goals | {"observation": np.array([self.steps], np.float32)}

    def info(self, action):
        mask = {"action_mask": np.array([True, self.steps % 2, True], bool)} if self.masked else {}
        return {"toll": self.toll * (action == 2)} | mask


class SaysWhenItEnds(Line):
    """As the mazes of Gymnasium-Robotics: one answer, however many goals it is given."""

    def compute_terminated(self, achieved_goal, desired_goal, info):
        return bool(self.ends and np.linalg.norm(achieved_goal - desired_goal) == 0)


class NeverSays(Line):
    def compute_terminated(self, achieved_goal, desired_goal, info):
        raise NotImplementedError


class NeedsInfo(Line):
    def compute_reward(self, achieved_goal, desired_goal, info):
        return -info["toll"]


class OneAtATime(Line):
    def compute_reward(self, achieved_goal, desired_goal, info):
        return np.array_equal(achieved_goal, desired_goal) - 1.0


class Labels(Line):
    """Its goals are `Discrete`."""

    def __init__(self, goals=CELLS):
        super().__init__()
        self.observation_space["achieved_goal"] = spaces.Discrete(CELLS)
        self.observation_space["desired_goal"] = spaces.Discrete(goals)

    def compute_reward(self, achieved_goal, desired_goal, info):
        return (achieved_goal == desired_goal) - 1.0

    def seen(self):
        return super().seen() | {"achieved_goal": self.cell, "desired_goal": self.goal}


class Driving(gymnasium.Env):
    """A dense reward, as in highway-env's parking: it ends within 0.3 of the goal, or at a wall."""

    action_space = spaces.Discrete(3)
    observation_space = spaces.Dict(
        {key: spaces.Box(-20, 20, (1,), np.float64) for key in ("achieved_goal", "desired_goal")}
    )

    def __init__(self, goal=9.0):
        self.goal = goal

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.at, self.steps = 0.0, 0
        return self.seen(), {}

    def step(self, action):
        self.at, self.steps = self.at + (action - 1) * self.np_random.random(), self.steps + 1
        seen = self.seen()
        reward = self.compute_reward(*seen.values(), {}) - 5 * (self.at < -1.5)
        return seen, reward, self.ends_at(self.at, self.goal), self.steps == 8, {}

    def seen(self):
        return {"achieved_goal": np.array([self.at]), "desired_goal": np.array([self.goal])}

    def ends_at(self, at, goal):
        return bool(abs(at - goal) < 0.3 or at < -1.5)

    def compute_reward(self, achieved_goal, desired_goal, info):
        return -np.sqrt(np.abs(achieved_goal - desired_goal)[..., 0])


class Parking(Driving):
    def _is_success(self, achieved_goal, desired_goal):
        return self.compute_reward(achieved_goal, desired_goal, {}) > -np.sqrt(0.3)


class Tripled(gymnasium.RewardWrapper):
    def reward(self, reward):
        return 3 * reward


class Bits(gymnasium.Env):
    def __init__(self, bits=10):
        keys = "achieved_goal", "desired_goal"
        self.observation_space = spaces.Dict({key: spaces.MultiBinary(bits) for key in keys})
        self.action_space, self.bits = spaces.Discrete(bits), bits

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        (self.state, self.goal), self.steps = self.np_random.integers(2, size=(2, self.bits)), 0
        return {"achieved_goal": self.state.copy(), "desired_goal": self.goal}, {}

    def step(self, action):
        self.state[action] ^= 1
        self.steps += 1
        seen = {"achieved_goal": self.state.copy(), "desired_goal": self.goal}
        reward = self.compute_reward(self.state, self.goal, {})
        return seen, reward, bool(reward), self.steps == self.bits, {}

    def compute_reward(self, achieved_goal, desired_goal, info):
        return (achieved_goal == desired_goal).all(-1).astype(float)


class Sea(gymnasium.Env):
    """Deep Sea, with rewards in any unit."""

    def __init__(self, size=10, unit=1.0):
        self.observation_space = spaces.Box(0, 1, (size, size), np.float32)
        self.action_space, self.size, self.unit = spaces.Discrete(2), size, unit
        self.right = np.random.default_rng(0).integers(2, size=(size, size))

    def reset(self, *, seed=None, options=None):
        self.row = self.column = 0
        return self.seen(), {}

    def step(self, action):
        right = action == self.right[self.row, self.column]
        self.row, self.column = self.row + 1, max(0, self.column + 2 * right - 1)
        reward = (self.column == self.size) - right * 0.01 / self.size
        return self.seen(), self.unit * reward, self.row == self.size, False, {}

    def seen(self):
        grid = np.zeros((self.size + 1, self.size + 1), np.float32)
        grid[self.row, self.column] = 1
        return grid[:-1, :-1]


class Normed(nn.Sequential):
    def __init__(self, input_shape):
        super().__init__(nn.BatchNorm1d(input_shape[0]), nn.Linear(input_shape[0], 8))


class SmallValues(dqn.LossTerm):
    capturable = True

    def forward(self, batch, prediction):
        return prediction.scaled_q.square().mean(1) + prediction.features.mean(1)

    def bonus(self, batch):
        return batch.obs.mean(1).abs()
