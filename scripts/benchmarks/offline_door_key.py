"""MiniGrid's DoorKey-8x8, which pays only at its end, and a planner that demonstrates it."""

from collections import deque
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
from minigrid.wrappers import ImgObsWrapper

from dqn.data import LoggedEpisode, write
from dqn.envs.actions import Actions
from dqn.envs.fields import fields_of
from dqn.envs.spaces import Spaces

LEFT, RIGHT, FORWARD, PICK_UP, TOGGLE = 0, 1, 2, 3, 5
_AHEAD = ((1, 0), (0, 1), (-1, 0), (0, -1))


def door_key() -> gymnasium.Env:
    return ImgObsWrapper(gymnasium.make("MiniGrid-DoorKey-8x8-v0"))


def _way_to_face(world: Any, kind: str) -> list[int]:
    """The fewest turns and steps after which a thing of this kind is straight ahead."""
    start = (*map(int, world.agent_pos), world.agent_dir)
    ways, queue = {start: list[int]()}, deque([start])
    while True:
        x, y, heading = place = queue.popleft()
        ahead = x + _AHEAD[heading][0], y + _AHEAD[heading][1]
        thing = world.grid.get(*ahead)
        if thing is not None and thing.type == kind:
            return ways[place]
        moves = {FORWARD: (*ahead, heading)} if thing is None or thing.can_overlap() else {}
        moves |= {LEFT: (x, y, (heading - 1) % 4), RIGHT: (x, y, (heading + 1) % 4)}
        for action, there in moves.items():
            if there not in ways:
                ways[there] = [*ways[place], action]
                queue.append(there)


def _plan(world: Any) -> Iterator[int]:
    for kind, action in (("key", PICK_UP), ("door", TOGGLE), ("goal", FORWARD)):
        yield from _way_to_face(world, kind)
        yield action


def demonstrate(file: Path, count: int, seed: int) -> None:
    """Write `count` episodes of the planner, which sees the whole grid. The agent does not."""
    env, episodes = door_key(), []
    for index in range(count):
        frames, actions, rewards = [env.reset(seed=1000 * seed + index)[0]], [], []
        for action in _plan(env.unwrapped):
            frame, reward, terminated, _, _ = env.step(action)
            frames.append(frame)
            actions.append(action)
            rewards.append(reward)
        episodes.append(
            LoggedEpisode([np.array(frames)], np.array(actions), np.array(rewards), terminated)
        )
    write(
        file,
        Spaces(tuple(fields_of(env.observation_space)), Actions.of(env.action_space)),
        episodes,
    )
