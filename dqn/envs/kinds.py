"""Which kind of env an object is. A kind is an option of the `env` group.

Nothing here imports PettingZoo, which is an extra: its objects are known by their classes' names.
"""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from dqn.common.errors import UserError

GYM, TEAM, TWO_PLAYER, TENSOR = "gym", "team", "two_player", "tensor"


def kind_of(env: Any) -> str:
    """The kind of an env object. A spec's `recognise` tells what takes a call to find out."""
    if not is_pettingzoo(env):
        return GYM
    at_once = is_pettingzoo(env, "ParallelEnv") or metadata_of(env).get("is_parallelizable")
    return TEAM if at_once else TWO_PLAYER


def kind_asked_by(keys: Iterable[str]) -> str | None:
    """The kind that some of these keys of an `env` node belong to alone, if any."""
    return TWO_PLAYER if {"opponents", "random_opening"} & set(keys) else None


class WrongKind(UserError):
    """An env of another `kind` stands where a Gymnasium env is expected."""

    def __init__(self, name: str, kind: str) -> None:
        condition = ", if its agents cooperate" if kind == TEAM else ""
        text = f"{name} is a PettingZoo game. Use env={kind} instead of env=gym{condition}."
        if kind == TENSOR:
            text = (
                f"{name} must give one env, not a vector env. If that gives tensors, use "
                "env=tensor. If it gives NumPy arrays, pass the object itself to dqn.train."
            )
        super().__init__(text)
        self.kind = kind


def is_tensor(value: Any) -> bool:
    """Whether `value` is an array of torch, JAX or any other library that has DLPack, but NumPy."""
    return hasattr(value, "__dlpack__") and not isinstance(value, np.ndarray)


def holds_tensors(observation: Any) -> bool:
    if isinstance(observation, Mapping):
        return any(map(holds_tensors, observation.values()))
    if isinstance(observation, tuple):
        return any(map(holds_tensors, observation))
    return is_tensor(observation)


def is_pettingzoo(value: Any, *classes: str) -> bool:
    """Whether `value` is of one of PettingZoo's `classes`, or else any of its games."""
    return any(
        base.__name__ in (classes or ("AECEnv", "ParallelEnv")) and is_pettingzoos_own(base)
        for base in type(value).__mro__
    )


def metadata_of(game: Any) -> dict[str, Any]:
    """Unlike Gymnasium's base class, PettingZoo's gives it no default."""
    return getattr(game, "metadata", {})


def is_pettingzoos_own(cls: type) -> bool:
    return cls.__module__.startswith("pettingzoo.")
