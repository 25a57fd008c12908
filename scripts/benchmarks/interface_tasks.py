"""Envs and logs that cost next to nothing themselves, so that what is timed is dqn."""

import csv
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete, Sequence, Tuple

_EPISODE = 20


class _Idle(gymnasium.Env[Any, Any]):
    """It shows one random observation for a whole episode."""

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        super().reset(seed=seed)
        self.steps, self.observation = 0, self.draw(self.np_random)
        return self.observation, {}

    def step(self, action: Any) -> Any:
        self.steps += 1
        return self.observation, self.reward(), self.steps == _EPISODE, False, {}

    def draw(self, rng: np.random.Generator) -> Any:
        return rng.random(8, np.float32)

    def reward(self) -> Any:
        return self.np_random.random()


class Factored(_Idle):
    observation_space, action_space = Box(0, 1, (8,)), MultiDiscrete([10] * 8)


class Candidates(_Idle):
    observation_space = Dict(candidates=Sequence(Box(0, 1, (8,)), stack=True))
    action_space = Discrete(30)

    def draw(self, rng: np.random.Generator) -> Any:
        return {"candidates": rng.random((30, 8), np.float32)}


class Team(_Idle):
    observation_space, action_space = Tuple([Box(0, 1, (8,))] * 4), Tuple([Discrete(5)] * 4)

    def draw(self, rng: np.random.Generator) -> Any:
        return tuple(rng.random((4, 8), np.float32))

    def reward(self) -> Any:
        return self.np_random.random(4).tolist()


def write_log(name: str, rows: int, categories: int) -> None:
    """Episodes of 20 steps with two numbers and a shop's name, in which one action pays."""
    rng = np.random.default_rng(0)
    with Path(name).open("w", newline="") as file:
        table = csv.writer(file)
        table.writerow(["episode", "shop", "price", "stock", "action", "reward", "terminated"])
        for row in range(rows):
            episode, step = divmod(row, _EPISODE)
            shop, action, ends = rng.integers(categories), rng.integers(3), step == _EPISODE - 1
            price, stock, luck = rng.normal(size=3).round(3)
            reward = (action == (price > 0)) + luck
            table.writerow([episode, f"shop_{shop}", price, stock, action, reward, ends])
