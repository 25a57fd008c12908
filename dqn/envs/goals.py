"""Asks an env with goals what a step would have earned, had the goal been another."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv, VectorRewardWrapper

from dqn.common.errors import UserError
from dqn.envs.backend import EnvSpec
from dqn.envs.fields import Field
from dqn.envs.objects import layers
from dqn.envs.spaces import Spaces
from dqn.envs.stepping.calls import env_call
from dqn.envs.stepping.generators import fixed_draws, loaded_generators
from dqn.envs.trials.goal_checks import GoalSteps, require_both_goals, require_real_rewards

KEYS = ("achieved_goal", "desired_goal")
# The rows of the trial batch, as choices between two goals. Few goals have an axis of 7.
_TRIAL_ROWS = ([0, 1, 0, 1, 1, 0, 0], [1, 1, 0, 0, 1, 1, 1])
_REWARD_WRAPPERS = (gymnasium.RewardWrapper, VectorRewardWrapper)


def has_goals(spaces: Spaces) -> bool:
    """Whether the observation is a dict with `achieved_goal` and `desired_goal`."""
    return {(key,) for key in KEYS} <= {field.path[:1] for field in spaces.fields}


class Goals:
    """An env's `compute_reward`, and its `compute_terminated` if it has one, on batches of goals.

    They are taken from an instance that has been reset once and closed, since those that train may
    be in other processes.

    Args:
        spec: The env.
        spaces: Its spaces.

    Attributes:
        achieved: The position of `achieved_goal` among the fields of an observation.
        desired: That of `desired_goal`.
        terminated: Like `reward`, for whether the episode ends. None if the env does not say.
        succeeds: Like `reward`, for whether the goal counts as reached. None if it does not say.
        prize: The reward of being at a goal.
        goes_on: Whether `compute_terminated` says that an episode goes on from there.
    """

    def __init__(self, spec: EnvSpec, spaces: Spaces) -> None:
        vector = spec.vector_env
        self.achieved, self.desired = goal_fields(spaces)
        with fixed_draws(loaded_generators()), _instance(spec) as env:
            if isinstance(env, gymnasium.Env):
                space, seen = env.observation_space, env_call(lambda: env.reset(seed=0))[0]
            else:
                space = env.single_observation_space
                seen = space.sample()
        dtypes = [space[key].dtype for key in KEYS]  # type: ignore[index]
        pair = np.stack([seen[key] for key in KEYS])
        trial = [pair[rows] for rows in _TRIAL_ROWS]
        around = layers(vector) if vector is not None and vector is not env else ()
        chain = [*around, *layers(env)]
        owner = _owner(chain, "compute_reward")
        if owner is None:
            raise UserError(
                f"hindsight needs the method compute_reward(achieved_goal, desired_goal, info), "
                f"and {spec.name} has none."
            )
        self._reward = _Batched(chain[owner].compute_reward, dtypes, trial)
        self._wrappers = [x for x in chain[:owner][::-1] if isinstance(x, _REWARD_WRAPPERS)]
        self.terminated: _Batched | None = None
        if (owner := _owner(chain, "compute_terminated")) is not None:
            # A GoalEnv of Gymnasium-Robotics inherits one that only raises this.
            with contextlib.suppress(NotImplementedError):
                self.terminated = _Batched(chain[owner].compute_terminated, dtypes, trial)
        self.prize = float(self.reward(pair[1:], pair[1:])[0])
        self.goes_on = self.terminated is not None and not self.terminated(pair[1:], pair[1:])[0]
        self.succeeds = _success_test(chain, dtypes, trial)
        if len(spec.sample) > 1:
            steps = GoalSteps.of(spec.sample, self.achieved, self.desired)
            # An episode that stays at its goal from the start shows nothing.
            if steps.have_several_goals or not np.allclose(steps.reward, self.prize):
                self.check(steps)

    def check(self, steps: GoalSteps, clipped: bool = False) -> None:
        """Refuse a `compute_reward` that `steps` belie. Their rewards may be `clipped` to ±1."""
        require_both_goals(self._reward, steps)
        computed = self.reward(steps.achieved, steps.desired)
        require_real_rewards(computed.clip(-1, 1) if clipped else computed, steps)

    def reward(self, achieved: np.ndarray, desired: np.ndarray) -> np.ndarray:
        """The rewards [N] of arriving at `achieved` [N, ...] with the goals `desired` [N, ...]."""
        rewards = self._reward(achieved, desired)
        for wrapper in self._wrappers:
            distinct, places = np.unique(rewards, return_inverse=True)
            wrapped = np.array([_through(wrapper, x) for x in distinct.tolist()], np.float32)
            rewards = wrapped[places]
        return rewards


class _Batched:
    """Calls `method` on a whole batch if it is seen to take one, or else on each row in turn."""

    def __init__(
        self, method: Callable[..., Any], dtypes: list[Any], trial: list[np.ndarray]
    ) -> None:
        self._method, self._dtypes = method, dtypes
        self._name = getattr(method, "__name__", "compute_reward")
        results, failure = [], None
        for call in (self._at_once, self._row_by_row):
            try:
                results.append((call, call(*self._typed(*trial))))
            except NotImplementedError:
                raise
            except Exception as error:
                failure = error
        if not results:
            raise UserError(
                f"{self._name}(achieved_goal, desired_goal, info) fails with an empty info "
                f"({failure!r}). A replay does not keep info. Put what depends on the goal into "
                "achieved_goal, and read anything else by info.get(name, 0)."
            )
        agree = np.allclose(results[0][1], results[-1][1])
        self._call = results[0 if agree else -1][0]

    def __call__(self, achieved: np.ndarray, desired: np.ndarray) -> np.ndarray:
        result = env_call(self._call, *self._typed(achieved, desired))
        if not np.isfinite(result).all():
            raise UserError(f"{self._name} gave NaN or infinity for goals that were achieved.")
        return result

    def _typed(self, *goals: np.ndarray) -> list[np.ndarray]:
        """Copies in the env's own types, which need not be those that a replay stores."""
        return [goal.astype(dtype) for goal, dtype in zip(goals, self._dtypes, strict=True)]

    def _at_once(self, achieved: np.ndarray, desired: np.ndarray) -> np.ndarray:
        infos = np.full(len(achieved), {}, object)
        return np.array(self._method(achieved, desired, infos), np.float32).reshape(len(achieved))

    def _row_by_row(self, achieved: np.ndarray, desired: np.ndarray) -> np.ndarray:
        rows = (x.tolist() if x.ndim == 1 else x for x in (achieved, desired))
        results = [self._method(*row, {}) for row in zip(*rows, strict=True)]
        return np.array(results, np.float32).reshape(len(achieved))


def _success_test(chain: list[Any], dtypes: list[Any], trial: list[np.ndarray]) -> _Batched | None:
    """`_is_success(achieved_goal, desired_goal)`, as in highway-env and Gymnasium-Robotics."""
    if (owner := _owner(chain, "_is_success")) is None:
        return None
    method = chain[owner]._is_success
    # It is no part of the interface, so an env may mean something else by that name.
    with contextlib.suppress(UserError, NotImplementedError):
        test = _Batched(lambda achieved, desired, _: method(achieved, desired), dtypes, trial)
        if test(trial[1], trial[1]).all():
            return test
    return None


def _through(wrapper: Any, reward: float) -> Any:
    if isinstance(wrapper, VectorRewardWrapper):
        return wrapper.rewards(np.full(wrapper.num_envs, reward))[0]
    return wrapper.reward(reward)


def _owner(chain: list[Any], method: str) -> int | None:
    return next((at for at, layer in enumerate(chain) if hasattr(layer, method)), None)


def goal_fields(spaces: Spaces) -> tuple[int, int]:
    """The positions of `achieved_goal` and `desired_goal`, once one can stand for the other."""
    if not has_goals(spaces):
        raise UserError(
            "hindsight needs an observation that is a Dict with the keys achieved_goal and "
            "desired_goal, and this env's is not."
        )
    places = {field.path: at for at, field in enumerate(spaces.fields)}
    if any((key,) not in places for key in KEYS):
        raise UserError("hindsight needs goals that are one array each, and this env nests them.")
    achieved, desired = (places[key,] for key in KEYS)
    if not _fits(spaces.fields[achieved], spaces.fields[desired]):
        raise UserError(
            "hindsight puts an achieved_goal in the place of the desired_goal, but in this env the "
            "two have different spaces. Give them the same."
        )
    return achieved, desired


def _fits(achieved: Field, desired: Field) -> bool:
    if achieved.shape != desired.shape:
        return False
    if desired.categorical:
        within = (desired.low <= achieved.low) & (achieved.high <= desired.high)
        return achieved.categorical and bool(within.all())
    return desired.dtype in ("float32", achieved.dtype)


@contextlib.contextmanager
def _instance(spec: EnvSpec) -> Iterator[Any]:
    inner = None if spec.vector_env is None else spec.vector_env.unwrapped
    if isinstance(inner, SyncVectorEnv):
        yield inner.envs[0]
    elif inner is not None and not isinstance(inner, AsyncVectorEnv):
        yield spec.vector_env
    elif (env := env_call(spec.make_one if inner is None else inner.env_fns[0])) is not None:
        with contextlib.closing(env):
            yield env
    else:
        raise UserError(f"hindsight needs a Gymnasium env, and {spec.name} is none.")
