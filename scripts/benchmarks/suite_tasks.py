"""The suite's tasks. With scripts/ on PYTHONPATH, each trains as `env=gym env.id=<its env_id>`.

Env workers import this file, so it imports no torch, and other packages only when they are used.
"""

from dataclasses import dataclass
from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Discrete
from gymnasium.wrappers import (
    FlattenObservation,
    TimeLimit,
    TransformObservation,
    TransformReward,
)

Env = gymnasium.Env[Any, Any]
Step = tuple[Any, float, bool, bool, dict[str, Any]]

_VIEWS: dict[Any, Any] = {}
_MOST_VIEWS = 200_000


class Lottery(Env):
    """One choice: a sure 3, or a ticket that wins 100 one time in ten and so is worth 10."""

    observation_space, action_space = Box(0, 1, (1,)), Discrete(2)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        return np.ones(1, np.float32), {}

    def step(self, action: int) -> Step:
        prize = 100.0 * (self.np_random.random() < 0.1) if action else 3.0
        return np.ones(1, np.float32), prize, True, False, {}


class TyreShop(Env):
    """Sixty days of a shop's profit, in dollars. Tyres come in pallets, two days after the order.

    The observation is the tyres on the shelves, the tyres that come tomorrow, and today's forecast
    of demand, which drifts.
    """

    observation_space, action_space = Box(0, np.inf, (3,)), Discrete(6)
    PALLET, SHELVES, DAYS = 30, 600, 60
    PRICE, COST, DELIVERY, STORAGE = 110.0, 70.0, 900.0, 4.0

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self.stock, self.coming, self.forecast, self.day = 150, 0, 60.0, 0
        return self._observe(), {}

    def step(self, action: int) -> Step:
        ordered = int(action) * self.PALLET
        sold = min(self.stock, int(self.np_random.poisson(self.forecast)))
        profit = self.PRICE * sold - self.STORAGE * (self.stock - sold)
        if ordered:
            profit -= self.DELIVERY + self.COST * ordered
        self.stock, self.coming = min(self.stock - sold + self.coming, self.SHELVES), ordered
        drift = 0.1 * (60 - self.forecast) + self.np_random.normal(0, 6)
        self.forecast, self.day = max(self.forecast + drift, 5.0), self.day + 1
        return self._observe(), profit, False, self.day == self.DAYS, {"sold": sold}

    def _observe(self) -> np.ndarray:
        return np.array([self.stock, self.coming, self.forecast], np.float32)


class Catch(Env):
    """Move a paddle under a falling ball, seen as 40×40 pixels. A catch is +1 and a miss −1."""

    CELLS, CELL_PIXELS = 10, 4
    observation_space, action_space = Box(0, 255, (40, 40, 1), np.uint8), Discrete(3)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self.row, self.paddle = 0, self.CELLS // 2
        self.column = int(self.np_random.integers(self.CELLS))
        return self._draw(), {}

    def step(self, action: int) -> Step:
        self.paddle = min(max(self.paddle + int(action) - 1, 0), self.CELLS - 1)
        self.row += 1
        landed = self.row == self.CELLS - 1
        reward = (1.0 if self.paddle == self.column else -1.0) if landed else 0.0
        return self._draw(), reward, landed, False, {}

    def _draw(self) -> np.ndarray:
        cells = np.zeros((self.CELLS, self.CELLS, 1), np.uint8)
        cells[-1, self.paddle], cells[self.row, self.column] = 128, 255
        return cells.repeat(self.CELL_PIXELS, 0).repeat(self.CELL_PIXELS, 1)


class Snake(Env):
    """On 8×8 cells, shown as planes of the body, the head and the food. Each meal pays 1."""

    SIDE, PATIENCE = 8, 100
    MOVES = ((-1, 0), (0, 1), (1, 0), (0, -1))
    observation_space, action_space = Box(0, 1, (3, SIDE, SIDE)), Discrete(4)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self.body = [(4, 4), (4, 3)]
        self._place_food()
        return self._draw(), {}

    def step(self, action: int) -> Step:
        (row, column), (down, right) = self.body[0], self.MOVES[action]
        head = row + down, column + right
        if min(head) < 0 or max(head) == self.SIDE or head in self.body[:-1]:
            return self._draw(), 0.0, True, False, {}
        self.body.insert(0, head)
        self.hunger += 1
        if head != self.food:
            self.body.pop()
            return self._draw(), 0.0, False, self.hunger == self.PATIENCE, {}
        if not (won := len(self.body) == self.SIDE**2):
            self._place_food()
        return self._draw(), 1.0, won, False, {}

    def _place_food(self) -> None:
        self.food, self.hunger = self.body[0], 0
        while self.food in self.body:
            self.food = divmod(int(self.np_random.integers(self.SIDE**2)), self.SIDE)

    def _draw(self) -> np.ndarray:
        planes = np.zeros((3, self.SIDE, self.SIDE), np.float32)
        for cell in self.body[1:]:
            planes[0][cell] = 1
        planes[1][self.body[0]] = planes[2][self.food] = 1
        return planes


class Sorting(Env):
    """Ten unrelated choices: say in which half of 16×16 noisy pixels a brighter patch lies."""

    observation_space, action_space = Box(0, 1, (1, 16, 16)), Discrete(2)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self.left = 10
        return self._draw(), {}

    def step(self, action: int) -> Step:
        reward, self.left = float(action == self.half), self.left - 1
        return self._draw(), reward, not self.left, False, {}

    def _draw(self) -> np.ndarray:
        self.half, row, column = self.np_random.integers([2, 13, 5])
        pixels = self.np_random.random((1, 16, 16), np.float32) / 2
        pixels[0, row : row + 3, 8 * self.half + column :][:, :3] += 0.5
        return pixels


def cartpole_rewards_x1000() -> Env:
    return TransformReward(gymnasium.make("CartPole-v1"), lambda reward: 1000 * float(reward))


def cartpole_millimetres() -> Env:
    """The cart's speed in mm/s, and its position in mm from a wall five metres away."""
    scale, shift = np.array([[1000, 1000, 1, 1], [5000, 0, 0, 0]], np.float32)
    space = Box(-np.inf, np.inf, (4,))
    return TransformObservation(gymnasium.make("CartPole-v1"), lambda x: x * scale + shift, space)


def cliff_walking() -> Env:
    return gymnasium.make("CliffWalking-v1", max_episode_steps=200)


def _minigrid(name: str) -> Env:
    """With the image alone. Working a view out takes most of a step, so views are remembered."""
    from minigrid.wrappers import ImgObsWrapper

    env = gymnasium.make(f"MiniGrid-{name}-v0")
    world: Any = env.unwrapped
    view_of = world.gen_obs

    def remembered() -> Any:
        things = [cell and cell.type != "wall" and cell.encode() for cell in world.grid.grid]
        state = (*world.agent_pos, world.agent_dir, world.carrying and world.carrying.encode())
        if (key := (name, *state, *things)) not in _VIEWS:
            if len(_VIEWS) == _MOST_VIEWS:
                _VIEWS.clear()
            _VIEWS[key] = view_of()["image"]
        return {"image": _VIEWS[key].copy(), "direction": world.agent_dir, "mission": world.mission}

    world.gen_obs = remembered
    return ImgObsWrapper(env)


def minigrid_empty() -> Env:
    return _minigrid("Empty-8x8")


def minigrid_door_key() -> Env:
    return _minigrid("DoorKey-5x5")


def minigrid_key_corridor() -> Env:
    return _minigrid("KeyCorridorS3R1")


def minigrid_red_blue_doors() -> Env:
    return _minigrid("RedBlueDoors-6x6")


def minigrid_lava_gap() -> Env:
    return _minigrid("LavaGapS6")


def minigrid_unlock() -> Env:
    return _minigrid("Unlock")


def minigrid_empty_random() -> Env:
    return _minigrid("Empty-Random-5x5")


def windy_lander() -> Env:
    return gymnasium.make("LunarLander-v3", enable_wind=True)


def game_2048() -> Env:
    """With no mask. A move that is impossible changes nothing, so an episode needs a limit."""
    name = "gymnasium_2048:gymnasium_2048/TwentyFortyEight-v0"
    return gymnasium.make(name, max_episode_steps=1000)


def highway() -> Env:
    return gymnasium.make("highway_env:highway-fast-v0")


def roundabout() -> Env:
    return gymnasium.make("highway_env:roundabout-v0")


def space_invaders() -> Env:
    from minatar.gym import BaseEnv

    return TimeLimit(BaseEnv("space_invaders", use_minimal_action_set=True), 2500)


def electric_motor() -> Env:
    """Switch a DC motor's converter so that its current follows a reference."""
    import gym_electric_motor

    env = gym_electric_motor.make("Finite-CC-PermExDc-v0", visualization=())
    # Stable-Baselines3 takes no Tuple observation.
    return TimeLimit(FlattenObservation(env), 200)


@dataclass(frozen=True)
class Task:
    name: str
    source: Any  # a Gymnasium id, or a class or function of this file
    steps: int
    episodes: int = 50  # of the final evaluation
    pixels: bool = False
    held_out: bool = False  # no default was chosen by looking at this task's scores
    tuned: float | None = None  # the best published score of a tuned agent, for these steps

    @property
    def env_id(self) -> str:
        return self.source if isinstance(self.source, str) else f"{__name__}:{self.source.__name__}"

    def make(self) -> Env:
        return gymnasium.make(self.source) if isinstance(self.source, str) else self.source()


# Where luck decides an episode, more of them are played, so that noise does not decide the table.
_TASKS = (
    Task("cartpole", "CartPole-v1", 200_000),
    Task("acrobot", "Acrobot-v1", 200_000),
    Task("mountain_car", "MountainCar-v0", 200_000),
    Task("lunar_lander", "LunarLander-v3", 200_000),
    Task("taxi", "Taxi-v4", 200_000),
    Task("minigrid_empty", minigrid_empty, 200_000),
    Task("minigrid_door_key", minigrid_door_key, 200_000),
    Task("shop", TyreShop, 200_000),
    Task("cartpole_rewards_x1000", cartpole_rewards_x1000, 100_000),
    Task("cartpole_millimetres", cartpole_millimetres, 100_000),
    Task("frozen_lake", "FrozenLake-v1", 100_000, episodes=2000),
    Task("cliff_walking", cliff_walking, 100_000),
    Task("lottery", Lottery, 30_000, episodes=100_000),
    Task("catch", Catch, 20_000, episodes=200, pixels=True),
    Task("highway", highway, 2000, episodes=20),
    Task("snake", Snake, 200_000),
    Task("game_2048", game_2048, 200_000),
    Task("sorting", Sorting, 15_000, episodes=200),
    Task("minigrid_key_corridor", minigrid_key_corridor, 200_000),
    # The tuned scores are those of RL Baselines3 Zoo, but for the lander's, which is SLM Lab's.
    Task("cartpole_50k", "CartPole-v1", 50_000, tuned=500),
    Task("acrobot_100k", "Acrobot-v1", 100_000, episodes=200, tuned=-69.1),
    Task("mountain_car_120k", "MountainCar-v0", 120_000, episodes=200, tuned=-100.8),
    Task("lunar_lander_300k", "LunarLander-v3", 300_000, tuned=265.9),
    Task("door_key_100k", minigrid_door_key, 100_000, episodes=200, tuned=0.964),
    Task("key_corridor_500k", minigrid_key_corridor, 500_000, episodes=200, tuned=0.949),
    Task("red_blue_doors_1m", minigrid_red_blue_doors, 1_000_000, tuned=0.86),
    Task("unlock_100k", minigrid_unlock, 100_000, held_out=True, tuned=0.963),
    Task("empty_random_100k", minigrid_empty_random, 100_000, held_out=True, tuned=0.968),
    Task("blackjack", "Blackjack-v1", 100_000, episodes=20_000, held_out=True),
    Task("frozen_lake_8x8", "FrozenLake8x8-v1", 200_000, episodes=500, held_out=True),
    Task("windy_lander", windy_lander, 200_000, held_out=True),
    Task("space_invaders", space_invaders, 100_000, held_out=True),
    Task("minigrid_lava_gap", minigrid_lava_gap, 100_000, held_out=True),
    Task("electric_motor", electric_motor, 100_000, held_out=True),
    Task("roundabout", roundabout, 2000, episodes=20, held_out=True),
)
TASKS = {task.name: task for task in _TASKS}
