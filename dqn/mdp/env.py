"""A finite MDP as a Gymnasium env."""

from typing import Any

import gymnasium
import numpy as np

from dqn.common.errors import UserError
from dqn.mdp.model import MDP


class MDPEnv(gymnasium.Env):
    """Observations are state indices. There is no time limit: wrap it in `TimeLimit` for one."""

    def __init__(self, mdp: MDP) -> None:
        self.mdp = mdp
        self.observation_space = gymnasium.spaces.Discrete(mdp.num_states)
        self.action_space = gymnasium.spaces.Discrete(mdp.num_actions)
        self._masks = None if mdp.legal.all() else mdp.legal.astype(np.int8)
        self._start_mass = mdp.start.cumsum()
        self._state: int | None = None

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[int, dict[str, Any]]:
        super().reset(seed=seed)
        mass = self.np_random.random() * self._start_mass[-1]
        self._state = int(self._start_mass.searchsorted(mass, side="right"))
        return self._state, self._info(self._state)

    def step(self, action: Any) -> tuple[int, float, bool, bool, dict[str, Any]]:
        mdp, state, action = self.mdp, self._state, int(action)
        if state is None:
            raise gymnasium.error.ResetNeeded("call reset() before step().")
        if not (0 <= action < mdp.num_actions and mdp.legal.item(state, action)):
            raise UserError(f"action {action} is not legal in state {mdp.state_names[state]!r}.")
        # For one draw, plain Python on `item` is many times faster than the batched `MDP.sample`.
        outcomes, pair = mdp.outcomes, state * mdp.num_actions + action
        drawn, last = mdp.first_outcome.item(pair), mdp.first_outcome.item(pair + 1) - 1
        mass = self.np_random.random()
        while drawn < last and (mass := mass - outcomes.probability.item(drawn)) >= 0:
            drawn += 1
        self._state = state = outcomes.next_state.item(drawn)
        reward, terminated = outcomes.reward.item(drawn), outcomes.terminated.item(drawn)
        return state, reward, terminated, False, self._info(state)

    def _info(self, state: int) -> dict[str, Any]:
        return {} if self._masks is None else {"action_mask": self._masks[state].copy()}
