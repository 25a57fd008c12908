"""Who is in a team, and how its agents' observations and actions lie in arrays."""

import dataclasses
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from dqn.envs.action_arrays import ActionArray
from dqn.envs.actions import Actions, FactoredActions
from dqn.envs.fields import Field, field_from


def role_of(agent: Any) -> str:
    """An agent's name without its number, as PettingZoo's games have it: `archer` of `archer_0`."""
    numbered = re.fullmatch(r"(.*?)[_ -]?\d+", str(agent))
    return numbered[1] if numbered and numbered[1] else "agent"


@dataclass(frozen=True)
class AgentKind:
    """Agents with the same role and spaces. It is named after that role, or its first agent."""

    name: str
    fields: tuple[Field, ...]
    actions: Actions
    masked: bool = False


@dataclass(frozen=True)
class Team:
    """One network serves every agent, so all have the same fields and dimensions.

    The fields are a flag for each kind, and then those of each kind in turn. The dimensions are
    those of each kind in turn. What belongs to another kind is blank, and has one legal option.
    An agent that is not in the game is blank throughout.

    Attributes:
        kinds: Those of its agents.
        agents: Each one's name, and the position of its kind.
    """

    kinds: tuple[AgentKind, ...]
    agents: tuple[tuple[str, int], ...]

    @cached_property
    def fields(self) -> tuple[Field, ...]:
        """Those of one agent."""
        flags = Field(("kind",), "uint8", np.zeros(len(self.kinds)), np.ones(len(self.kinds)))
        own = (
            dataclasses.replace(field, path=(kind.name, *field.path))
            for kind in self.kinds
            for field in kind.fields
        )
        return flags, *own

    @cached_property
    def actions(self) -> FactoredActions:
        """Those of one agent, as indices."""
        arrays = []
        for actions in (kind.actions for kind in self.kinds):
            pairs = zip(actions.sizes, actions.ordered, strict=True)
            for size, ordered in pairs if actions.index_shape else [(actions.count, False)]:
                arrays.append(ActionArray((), (), "int64", (0,), (size - 1,), (size,), ordered))
        sizes = tuple(array.sizes[0] for array in arrays)
        return FactoredActions((len(sizes),), sizes, (0,) * len(sizes), arrays=tuple(arrays))

    @cached_property
    def field_slices(self) -> list[slice]:
        """Where each kind's own are among `fields`."""
        return _slices([len(kind.fields) for kind in self.kinds], 1)

    @cached_property
    def dimension_slices(self) -> list[slice]:
        """Where each kind's own are among the dimensions of `actions`."""
        return _slices([(*kind.actions.index_shape, 1)[0] for kind in self.kinds], 0)

    def describe(self) -> dict[str, Any]:
        kinds = [
            vars(kind)
            | {"fields": [field.describe() for field in kind.fields]}
            | {"actions": kind.actions.describe()}
            for kind in self.kinds
        ]
        return {"kinds": kinds, "agents": self.agents}

    @classmethod
    def from_description(cls, data: dict[str, Any]) -> "Team":
        kinds = (
            AgentKind(
                kind["name"],
                tuple(map(field_from, kind["fields"])),
                Actions.from_description(kind["actions"]),
                kind["masked"],
            )
            for kind in data["kinds"]
        )
        return cls(tuple(kinds), tuple((name, kind) for name, kind in data["agents"]))


def _slices(sizes: Sequence[int], start: int) -> list[slice]:
    return [slice(start, start := start + size) for size in sizes]
