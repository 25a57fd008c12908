"""Tasks that need memory, and the mean return at which each counts as solved."""

from typing import Any

import gymnasium as gym
import numpy as np

# The part before the colon is the module that registers the id.
TASKS = {
    "PositionOnlyCartPoleEasy": ("popgym:popgym-PositionOnlyCartPoleEasy-v0", 0.95),
    "RepeatFirstEasy": ("popgym:popgym-RepeatFirstEasy-v0", 0.9),
    "RepeatPreviousEasy": ("popgym:popgym-RepeatPreviousEasy-v0", 0.9),
    "TMaze": ("benchmarks.memory_tasks:TMaze", 0.95),
}


class TMaze(gym.Env):
    """A corridor whose first cell shows which way to turn at its end (Bakker, 2001).

    The actions are forward, back, left and right. The right turn pays 1, and the wrong one costs 1.
    A step that does not go forward costs 1 / `length`, as in the T-maze of Ni et al. (2023).
    The agent sees the cue (−1 or 1, and 0 after the first step) and whether it is at the junction.
    """

    observation_space = gym.spaces.Box(-1, 1, (2,))
    action_space = gym.spaces.Discrete(4)

    def __init__(self, length: int = 50) -> None:
        self.length = length

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        self.cue, self.place, self.steps = int(self.np_random.choice([-1, 1])), 0, 0
        return np.array([self.cue, 0], np.float32), {}

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict]:
        self.steps += 1
        turned = bool(self.place == self.length and action >= 2)
        before = self.place
        if turned:
            reward = float(self.cue * (1 if action == 3 else -1))
        else:
            self.place = min(max(before + (1, -1, 0, 0)[action], 0), self.length)
            reward = 0.0 if self.place > before else -1 / self.length
        seen = np.array([0, self.place == self.length], np.float32)
        return seen, reward, turned, self.steps >= 2 * self.length, {}
