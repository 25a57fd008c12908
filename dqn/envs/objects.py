"""Env objects that belong to the caller: their layers, their copies, and their use on loan."""

import contextlib
import copy
from collections.abc import Iterator
from typing import Any

import gymnasium
from gymnasium.utils import EzPickle
from gymnasium.vector import VectorWrapper

from dqn.common.errors import UserError
from dqn.envs.games.turns import Turns
from dqn.envs.kinds import is_pettingzoo, metadata_of

_NORMALIZERS = (
    gymnasium.wrappers.NormalizeObservation,
    gymnasium.wrappers.NormalizeReward,
    gymnasium.wrappers.vector.NormalizeObservation,
    gymnasium.wrappers.vector.NormalizeReward,
)


def layers(env: Any) -> Iterator[Any]:
    """The wrappers of an env or a vector env, from the outside in, and then the env itself."""
    yield env
    if isinstance(env, Turns):
        yield from layers(env.game)
    elif isinstance(env, gymnasium.Wrapper | VectorWrapper) or is_pettingzoo(env, "BaseWrapper"):
        yield from layers(env.env)


def refuse_normalizers(name: str, env: Any) -> None:
    for layer in layers(env):
        if isinstance(layer, _NORMALIZERS):
            raise normalizer_error(name, type(layer).__name__)


def normalizer_error(name: str, wrapper: str) -> UserError:
    return UserError(
        f"{name} is wrapped in {wrapper}. Remove that wrapper: dqn does its job, by scaling "
        "observations and rewards from the data. The wrapper's statistics would not be saved with "
        "the agent, so scores and loaded policies would be wrong."
    )


class Borrowed(gymnasium.Wrapper[Any, Any, Any, Any]):
    """An env that somebody else will close."""

    def close(self) -> None:
        pass


class EnvCopies:
    """Makes deep copies of `original`."""

    def __init__(self, original: gymnasium.Env[Any, Any]) -> None:
        self.original = original

    def __call__(self, render_mode: str | None = None) -> gymnasium.Env[Any, Any]:
        clone, _ = _whole_copy(self.original)
        if render_mode in metadata_of(clone).get("render_modes", ()):
            with contextlib.suppress(AttributeError):
                clone.unwrapped.render_mode = render_mode
        return clone

    def __getstate__(self) -> dict[str, Any]:
        _, rebuilt = _whole_copy(self.original)
        if rebuilt:
            raise TypeError("it would lose the attributes that were set after it was built")
        return vars(self)


def _whole_copy(original: gymnasium.Env[Any, Any]) -> tuple[gymnasium.Env[Any, Any], bool]:
    """A deep copy, and whether any part of it is an `EzPickle`.

    `deepcopy` builds such a part anew from its constructor's arguments, so it gets the original's
    attributes here. What cannot be copied, such as a physics engine, stays as it was built.
    """
    memo: dict[int, Any] = {}
    clone, rebuilt = copy.deepcopy(original, memo), False
    # Under its own id, the memo lists every object that was copied. The list grows on the way.
    for part in memo.get(id(memo), ()):
        if not (isinstance(part, EzPickle) and id(part) in memo):
            continue
        rebuilt = True
        for name, value in vars(part).items():
            known = len(memo)
            try:
                vars(memo[id(part)])[name] = copy.deepcopy(value, memo)
            except Exception:
                while len(memo) > known:  # half-made copies
                    memo.popitem()
    return clone, rebuilt
