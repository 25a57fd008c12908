"""Mends a time limit that an env reports as `terminated` (Pardo et al., 2018)."""

from typing import Any

import gymnasium


class HiddenLimit(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Reports a termination at an episode's step `limit` as a truncation."""

    def __init__(self, env: gymnasium.Env[Any, Any], limit: int) -> None:
        super().__init__(env)
        self._limit, self._steps = limit, 0

    def reset(self, **options: Any) -> Any:
        self._steps = 0
        return self.env.reset(**options)

    def step(self, action: Any) -> Any:
        observation, reward, terminated, truncated, info = self.env.step(action)
        self._steps += 1
        if self._steps == self._limit and terminated:
            return observation, reward, False, True, info
        return observation, reward, terminated, truncated, info
