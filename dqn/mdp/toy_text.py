"""Reads the model of a Gymnasium env that publishes one as toy-text envs do.

`P[state][action]` lists (probability, next state, reward, terminated).
"""

import copy
from typing import Any

import gymnasium
import numpy as np
from gymnasium import wrappers
from gymnasium.envs.toy_text import CliffWalkingEnv, FrozenLakeEnv, TaxiEnv

from dqn.common.errors import UserError
from dqn.mdp.env import MDPEnv
from dqn.mdp.model import MDP, Outcomes

# These leave observations, actions, rewards and termination as they are.
TRANSPARENT_WRAPPERS = (
    wrappers.TimeLimit,
    wrappers.OrderEnforcing,
    wrappers.PassiveEnvChecker,
    wrappers.RecordEpisodeStatistics,
    wrappers.RecordVideo,
    wrappers.RenderCollection,
    wrappers.HumanRendering,
)
ACTION_NAMES = {
    FrozenLakeEnv: ("left", "down", "right", "up"),
    CliffWalkingEnv: ("up", "right", "down", "left"),
    TaxiEnv: ("south", "north", "east", "west", "pickup", "dropoff"),
}
TRIAL_RESETS = 100
TRIAL_STEPS = 1000


def model_of(env: gymnasium.Env) -> MDP | None:
    """The env's model, with observations as states, or None if it has no faithful one."""
    try:
        return require_model(env)
    except UserError:
        return None


def require_model(env: gymnasium.Env, masked: bool = True) -> MDP:
    """As `model_of`, but says why there is no model. The env itself is never stepped or reset.

    Unless `masked`, the actions that the env's `action_mask` rules out are part of the model.
    """
    core: Any = env.unwrapped
    if not isinstance(core, MDPEnv) and not hasattr(core, "P"):
        raise UserError("the env has no model: it lacks the transition table `P` of toy-text envs.")
    while isinstance(env, gymnasium.Wrapper):
        if not isinstance(env, TRANSPARENT_WRAPPERS):
            raise UserError(f"the wrapper {type(env).__name__} may change the env's model.")
        env = env.env
    if isinstance(core, MDPEnv):
        return core.mdp
    for space in (core.observation_space, core.action_space):
        if not isinstance(space, gymnasium.spaces.Discrete) or space.start != 0:
            raise UserError(f"a model needs Discrete spaces that start at 0, not {space}.")
    if getattr(core, "fickle_passenger", False):
        raise UserError("the table `P` leaves out the fickle passenger's change of destination.")

    num_states, num_actions = int(core.observation_space.n), int(core.action_space.n)
    mdp = MDP(
        [str(state) for state in range(num_states)],
        ACTION_NAMES.get(type(core)) or [str(action) for action in range(num_actions)],
        _outcomes(core, num_states, num_actions, masked),
        _start(core, num_states),
        grid=_grid(core),
    )
    if type(core) not in ACTION_NAMES:
        _check_by_playing(_spare(core), mdp)
    return mdp


def _outcomes(core: Any, num_states: int, num_actions: int, masked: bool) -> Outcomes:
    mask_of = getattr(core, "action_mask", None) if masked else None
    try:
        return Outcomes.from_rows(
            [
                (state * num_actions + action, *outcome)
                for state in range(num_states)
                for action in (
                    np.flatnonzero(mask_of(state)) if callable(mask_of) else range(num_actions)
                )
                for outcome in core.P[state][action]
            ]
        )
    except (LookupError, TypeError, ValueError) as error:
        raise UserError(
            "`P[state][action]` must list (probability, next state, reward, terminated) for every "
            f"state and action ({type(error).__name__}: {error})."
        ) from error


def _start(core: Any, num_states: int) -> np.ndarray:
    if hasattr(core, "initial_state_distrib"):
        return core.initial_state_distrib
    spare = _spare(core)
    starts = {int(spare.reset(seed=seed)[0]) for seed in range(TRIAL_RESETS)}
    if len(starts) > 1:
        raise UserError("the env starts at random, but has no `initial_state_distrib`.")
    return np.arange(num_states) == starts.pop()


def _grid(core: Any) -> np.ndarray | None:
    if type(core) is FrozenLakeEnv:
        return np.arange(core.nrow * core.ncol).reshape(core.nrow, core.ncol)
    if type(core) is CliffWalkingEnv:
        return np.arange(core.nS).reshape(core.shape)
    return None


def _spare(core: Any) -> gymnasium.Env:
    """A copy to try things on, sharing the table `P`, which may be large."""
    try:
        spare = copy.deepcopy(core, {id(core.P): core.P})
    except (TypeError, RuntimeError, copy.Error) as error:
        raise UserError(f"the env cannot be copied to check its table `P`: {error}") from error
    spare.render_mode = None
    return spare


def _check_by_playing(env: gymnasium.Env, mdp: MDP) -> None:
    """Refuses a model that a short random walk contradicts, as when a subclass changes `step`."""
    rng = np.random.default_rng(0)
    ended = True
    for step in range(TRIAL_STEPS):
        if ended:
            state, _ = env.reset(seed=step)
            if state not in range(mdp.num_states) or mdp.start[state] == 0:
                raise UserError(f"the env started in state {state}, which its model rules out.")
        action = int(rng.choice(np.flatnonzero(mdp.legal[state])))
        next_state, reward, terminated, truncated, _ = env.step(action)
        pair = state * mdp.num_actions + action
        listed = mdp.outcomes.select(np.arange(*mdp.first_outcome[pair : pair + 2]))
        matches = (listed.next_state == next_state) & (listed.terminated == terminated)
        if not (matches & np.isclose(listed.reward, float(reward))).any():
            raise UserError(
                f"the table `P` does not describe the env: action {action} in state {state} led to "
                f"state {next_state} with reward {reward}, which it does not list."
            )
        state, ended = next_state, terminated or truncated
