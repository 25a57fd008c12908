"""The other usual form of a team: a Gymnasium env with a tuple over its agents."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Tuple

from dqn.common.errors import UserError


def has_a_tuple_for_each_agent(env: Any) -> bool:
    if not isinstance(env, gymnasium.Env):
        return False
    seen, done = env.observation_space, env.action_space
    return isinstance(seen, Tuple) and isinstance(done, Tuple) and len(seen) == len(done)


class TupleGame:
    """Gives such an env PettingZoo's parallel interface. Its reward is one number, or one each."""

    def __init__(self, env: Any) -> None:
        self.env, self.unwrapped, self.render, self.close = (
            env,
            env.unwrapped,
            env.render,
            env.close,
        )
        self.metadata, self.render_mode = env.metadata, env.render_mode
        self.possible_agents = self.agents = [f"agent_{at}" for at in range(len(env.action_space))]
        self.observation_space = self._by_agent(env.observation_space).get
        self.action_space = self._by_agent(env.action_space).get

    def reset(self, seed: int | None = None) -> Any:
        observations, info = self.env.reset(seed=seed)
        return self._by_agent(observations), self._with_masks(info)

    def step(self, actions: dict[str, Any]) -> Any:
        observations, reward, out, cut, info = self.env.step(tuple(actions.values()))
        # Such an env takes an action of each agent at each step, so none leaves before the others.
        over = np.logical_or(out, cut).all()
        each = reward, np.logical_and(out, over), np.logical_and(cut, over)
        spread = (self._by_agent(x if np.ndim(x) else [x] * len(self.agents)) for x in each)
        return self._by_agent(observations), *spread, self._with_masks(info)

    def _with_masks(self, info: dict[str, Any]) -> dict[str, Any]:
        if (masks := info.get("action_mask")) is None:
            return info
        return info | self._by_agent([{"action_mask": mask} for mask in masks])

    def _by_agent(self, values: Any) -> dict[str, Any]:
        if len(values) != (count := len(self.agents)):
            raise UserError(f"{values!r:.200} must have an entry for each of the {count} agents")
        return dict(zip(self.possible_agents, values, strict=True))
