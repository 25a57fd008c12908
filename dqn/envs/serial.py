"""Gymnasium envs stepped one after another in this process."""

from collections.abc import Callable
from typing import Any

import gymnasium
import numpy as np

from dqn.envs.backend import IDLE, Step
from dqn.envs.spaces import Actions, Spaces, fields_of
from dqn.errors import UserError

MakeEnv = Callable[[], gymnasium.Env[Any, Any]]


class SerialBackend:
    """Unlike Gymnasium's vector envs, it can seed one env, or rest it, while the others step."""

    reseed_after = 100

    def __init__(self, make_env: MakeEnv, count: int, frame_stack: int, masked: bool) -> None:
        env = make_env()
        fields, actions = fields_of(env.observation_space), Actions.of(env.action_space)
        self.spaces = Spaces(tuple(fields), actions, frame_stack, masked)
        self.count = count
        self.envs = [env, *(make_env() for _ in range(count - 1))]
        self._ended = [True] * count
        self._orders: tuple[list[int], dict[int, int]] = ([], {})

    def send(self, actions: np.ndarray, seeds: dict[int, int]) -> None:
        # The work waits for `recv`, so that a GPU has its updates queued by then.
        self._orders = actions.tolist(), seeds

    def recv(self) -> Step:
        count, spaces = self.count, self.spaces
        terminated, truncated, first, life_lost = np.zeros((4, count), bool)
        obs = [np.zeros((count, *field.shape), field.dtype) for field in spaces.fields]
        mask = np.ones((count, spaces.actions.count), bool) if spaces.masked else None
        step = Step(obs, np.zeros(count), terminated, truncated, first, life_lost, mask)
        actions, seeds = self._orders
        for index, action in enumerate(actions):
            if action != IDLE or index in seeds:
                try:
                    self._advance(index, action, seeds.get(index), step)
                except UserError as error:
                    raise UserError(f"env {index}: {error}") from None
        return step

    def _advance(self, index: int, action: int, seed: int | None, step: Step) -> None:
        env = self.envs[index]
        if seed is not None or self._ended[index]:
            observation, info = env.reset(seed=seed)
            step.first[index], self._ended[index] = True, False
        else:
            observation, reward, terminated, truncated, info = env.step(
                self.spaces.actions.decode(action)
            )
            step.reward[index] = reward
            if terminated or truncated:
                step.terminated[index], step.truncated[index] = terminated, truncated
                self._ended[index] = True
        for field, frames in zip(self.spaces.fields, step.obs, strict=True):
            values = field.pick(observation)
            if values.shape != field.shape:
                raise UserError(
                    f"{field.name} has shape {values.shape}, but its space has {field.shape}"
                )
            if values.dtype.kind == "f" and field.dtype != "float32" and field.check(values):
                raise UserError(field.check(values))  # storing it as integers would hide a NaN
            frames[index] = values
        if step.mask is not None and info.get("action_mask") is not None:
            legal = self.spaces.actions.legal(info["action_mask"])
            if legal.any():
                step.mask[index] = legal
            elif not self._ended[index]:
                raise UserError("the action mask allows nothing, yet the episode goes on")

    def close(self) -> None:
        for env in self.envs:
            env.close()
