"""What an agent knows of its env: the fields of an observation, the actions, and the masks."""

from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Annotated, Any

import numpy as np
import pydantic

from dqn.envs.actions import Actions
from dqn.envs.fields import Field, SetField, field_from
from dqn.envs.nesting import tupled
from dqn.envs.teams.team import Team

FrameStack = Annotated[int, pydantic.Field(ge=1, le=64)]


@dataclass(frozen=True)
class TableColumn:
    """A feature of a table of logged steps."""

    name: str
    categories: tuple[str, ...] = ()  # its values, if it holds text; each is stored as its place
    fill: float | None = None  # if a number may be missing, as NaN: what a network gets instead

    @cached_property
    def places(self) -> dict[str, int]:
        return {name: place for place, name in enumerate(self.categories)}


@dataclass(frozen=True)
class Spaces:
    """All that a network needs to know of an env."""

    fields: tuple[Field, ...]
    actions: Actions
    frame_stack: int = 1
    masked: bool = False  # whether the env gives action masks
    mask_in_observation: bool = False  # whether they are `observation["action_mask"]`
    two_player: bool = False  # whether two sides take turns, and one's gain is the other's loss
    # The features, if the spaces come from a table. The numbers among them are the first field,
    # and the categories the last.
    columns: tuple[TableColumn, ...] = ()
    team: Team | None = None  # if each field has a row for each of several agents

    @cached_property
    def candidates(self) -> int | None:
        """The position of the field whose rows are the actions, if there is one."""
        fields = enumerate(self.fields)
        return next((at for at, f in fields if isinstance(f, SetField) and f.candidates), None)

    @cached_property
    def has_sets(self) -> bool:
        return any(isinstance(field, SetField) for field in self.fields)

    @cached_property
    def fills(self) -> dict[int, float]:
        """The `fill` of each number that may be missing, by its place in the first field."""
        numbers = (column for column in self.columns if not column.categories)
        return {at: column.fill for at, column in enumerate(numbers) if column.fill is not None}

    @property
    def agents(self) -> int:
        return len(self.team.agents) if self.team else 1

    @cached_property
    def of_one(self) -> "Spaces":
        """What the network serves: these spaces, or those of any one agent of a team."""
        if self.team is None:
            return self
        return Spaces(self.team.fields, self.team.actions, self.frame_stack)

    @cached_property
    def takes_masks(self) -> bool:
        """Whether a mask from the env is honoured. Candidates have one in any case."""
        return self.masked or self.candidates is not None

    @cached_property
    def has_masks(self) -> bool:
        """Whether steps carry masks: the env's, or those that fill up narrow dimensions."""
        return self.takes_masks or not self.actions.existing.all()

    def blank_masks(self, count: int) -> np.ndarray | None:
        """The masks of `count` steps that allow every action, if steps carry any."""
        return self.actions.all_legal(count) if self.has_masks else None

    def match_candidates(self, frames: np.ndarray, mask: np.ndarray) -> None:
        """Make the candidates' `frames` [B, A, ...] and their `mask` [B, A] agree, in place."""
        mask &= frames[..., -1] != 0
        field = self.fields[self.candidates or 0]
        if isinstance(field, SetField) and field.padded:
            frames[~mask] = 0

    @property
    def mask_fields(self) -> list[int]:
        """The positions of the fields that hold the mask: one, or one for each dimension."""
        named = (at for at, field in enumerate(self.fields) if field.path[:1] == ("action_mask",))
        return list(named) if self.mask_in_observation else []

    def describe(self) -> dict[str, Any]:
        """Plain data, from which `from_description` makes these spaces again."""
        described = {key: getattr(self, key) for key in self.__dataclass_fields__} | {
            "fields": [field.describe() for field in self.fields],
            "actions": self.actions.describe(),
            "columns": [
                {key: value for key, value in asdict(column).items() if value is not None}
                for column in self.columns
            ],
            "team": self.team and self.team.describe(),
        }
        optional = ("two_player", "columns", "team")  # Only the runs that use them store them.
        return {key: value for key, value in described.items() if value or key not in optional}

    @classmethod
    def from_description(cls, data: dict[str, Any]) -> "Spaces":
        return cls(
            tuple(map(field_from, data["fields"])),
            Actions.from_description(data["actions"]),
            data["frame_stack"],
            data["masked"],
            data.get("mask_in_observation", False),
            data.get("two_player", False),
            tuple(TableColumn(**tupled(column)) for column in data.get("columns", ())),
            Team.from_description(data["team"]) if "team" in data else None,
        )
