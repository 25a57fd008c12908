"""Two tasks whose reward random play never finds: bit flipping and Deep Sea."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces


class BitFlipping(gymnasium.Env[Any, Any]):
    """Flip one bit a step, until all equal a random goal (Andrychowicz et al., 2017).

    Each step that misses the goal costs 1. There are as many steps as bits.
    """

    def __init__(self, bits: int = 15) -> None:
        keys = "observation", "achieved_goal", "desired_goal"
        self.observation_space = spaces.Dict({key: spaces.MultiBinary(bits) for key in keys})
        self.action_space, self.bits = spaces.Discrete(bits), bits

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self.state, self.goal = self.np_random.integers(2, size=(2, self.bits), dtype=np.int8)
        self.steps = 0
        return self._observation(), {}

    def step(self, action: int) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        self.state[action] ^= 1
        self.steps += 1
        reward = float(self.compute_reward(self.state, self.goal, {}))
        reached, late = reward == 0, self.steps >= self.bits
        return self._observation(), reward, reached, late, {"is_success": reached}

    def compute_reward(self, achieved_goal: np.ndarray, desired_goal: np.ndarray, info: Any) -> Any:
        return (achieved_goal == desired_goal).all(-1) - np.float32(1)

    def _observation(self) -> dict[str, np.ndarray]:
        state, goal = self.state.copy(), self.goal.copy()
        return {"observation": state, "achieved_goal": state.copy(), "desired_goal": goal}


class DeepSea(gymnasium.Env[Any, Any]):
    """Sink one row a step through a square grid, to the left or the right (Osband et al., 2018).

    Going right costs 0.01 / `size`, and going right at every step earns 1 at the end. Which action
    goes right is fixed at random for each cell, by `layout`. The `streak` in `info` counts the
    moves right before the first one left.
    """

    def __init__(self, size: int = 20, layout: int = 0) -> None:
        self.observation_space = spaces.Box(0, 1, (size, size), np.float32)
        self.action_space, self.size = spaces.Discrete(2), size
        self.right = np.random.default_rng(layout).integers(2, size=(size, size)).tolist()

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self.row = self.column = self.streak = 0
        return self._observation(), {}

    def step(self, action: int) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        right = action == self.right[self.row][self.column]
        self.row, self.column = self.row + 1, max(0, self.column + (1 if right else -1))
        reward = (self.column == self.size) - right * 0.01 / self.size
        self.streak += self.column == self.row
        info = {"streak": self.streak}
        return self._observation(), float(reward), self.row == self.size, False, info

    def _observation(self) -> np.ndarray:
        grid = np.zeros((self.size, self.size), np.float32)
        if self.row < self.size:
            grid[self.row, self.column] = 1
        return grid
