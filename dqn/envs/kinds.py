"""Which kind of env an object is. A kind is an option of the `env` group.

Nothing here imports PettingZoo, which is an extra: its objects are known by their classes' names.
"""

from collections.abc import Iterable
from typing import Any

from dqn.common.errors import UserError

GYM, TEAM, TWO_PLAYER = "gym", "team", "two_player"


def kind_of(env: Any) -> str:
    """The kind of an env object. `GymEnv.recognise` also tells that of an id or a function."""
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
        super().__init__(
            f"{name} is a PettingZoo game. Use env={kind} instead of env=gym{condition}."
        )
        self.kind = kind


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
