"""Turns whatever a caller passes as an env into an `EnvSpec`."""

import inspect
from typing import Any

import gymnasium
from gymnasium.vector import VectorEnv
from pydantic import ValidationError

from dqn.common.checks import explain
from dqn.common.errors import UserError
from dqn.envs.backend import EnvSpec
from dqn.envs.games.two_player import TwoPlayerEnv
from dqn.envs.gym import GymEnv
from dqn.envs.kinds import GYM, TEAM, TENSOR, TWO_PLAYER, WrongKind, kind_asked_by, kind_of
from dqn.envs.teams.spec import TeamEnv
from dqn.envs.vector_spec import GymVectorEnv

_IN_SOME_RUNS = {"as_is", "hidden_limit"}


def _specs() -> dict[str, type[EnvSpec]]:
    from dqn.envs.tensors import TensorEnv  # It brings torch, which an env's worker does without.

    return {GYM: GymEnv, TEAM: TeamEnv, TWO_PLAYER: TwoPlayerEnv, TENSOR: TensorEnv}


def as_spec(env: Any, **keys: Any) -> EnvSpec:
    """The spec of an env. Nothing is made or played until the spec is used.

    Args:
        env: A Gymnasium id, a class or function that makes an env, an env object, a
            `gymnasium.vector.VectorEnv`, a PettingZoo game, or a spec. An env object is copied for
            each instance where a copy plays as it does, and is otherwise the only instance. The
            caller's objects are reset and stepped, but never closed.
        **keys: Keys of the `env` node: of `env=gym`, `env=tensor`, `env=team` or
            `env=two_player`. `id` and `_target_` are ignored.
    """
    if isinstance(env, EnvSpec):
        return env
    keys = {key: value for key, value in keys.items() if key not in ("id", "_target_")}
    kind = kind_asked_by(keys) or _kind_with_just(keys) or kind_of(env)
    make: Any = _specs()[kind]
    known = tuple(f"env.{key}" for key in inspect.signature(make).parameters)
    if kind == GYM and isinstance(env, VectorEnv):  # EnvPool's are also `gymnasium.Env`s.
        make, keys = GymVectorEnv, _for_a_vector_env(keys)
    elif kind == GYM:
        _require_gym_env(env)
    try:
        spec: EnvSpec = make(env, **keys)
    except ValidationError as error:
        raise UserError(explain(error, "env", known)) from None
    return spec


def _kind_with_just(keys: dict[str, Any]) -> str | None:
    """The kind whose whole config node has these keys."""
    known = ((kind, inspect.signature(spec).parameters) for kind, spec in _specs().items())
    given = {*keys, "id"} | _IN_SOME_RUNS
    return next((kind for kind, own in known if {*own} | _IN_SOME_RUNS == given), None)


def _require_gym_env(env: Any) -> None:
    if (kind := kind_of(env)) != GYM:
        raise WrongKind(type(env.unwrapped).__name__, kind)
    if isinstance(env, str | gymnasium.Env) or callable(env):
        return
    raise UserError(
        "env must be a Gymnasium id, a class or function that makes an env, a gymnasium.Env or a "
        f"gymnasium.vector.VectorEnv, not {type(env).__module__}.{type(env).__name__}."
    )


def _for_a_vector_env(keys: dict[str, Any]) -> dict[str, Any]:
    single, vector = (inspect.signature(kind).parameters for kind in (GymEnv, GymVectorEnv))
    others = {key for key in keys if key in single and key not in vector}
    for key in sorted(others):
        if keys[key] and keys[key] != single[key].default:
            raise UserError(f"env.{key} cannot apply to a vector env, which is already made.")
    return {key: value for key, value in keys.items() if key not in others}
