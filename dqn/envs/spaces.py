"""Gymnasium spaces as the agent sees them: observations as arrays, actions as one index."""

import math
from dataclasses import dataclass
from functools import reduce
from typing import Annotated, Any

import numpy as np
import pydantic
from gymnasium import spaces

from dqn.common.errors import UserError

MAX_ACTIONS = 4096
MIN_IMAGE_SIDE = 8

FrameStack = Annotated[int, pydantic.Field(ge=1, le=64)]


@dataclass(frozen=True, eq=False)
class Field:
    """One array in an observation."""

    path: tuple[str | int, ...]  # the keys and positions that lead to it
    dtype: str  # as stored
    low: np.ndarray
    high: np.ndarray
    categorical: bool = False  # its numbers are labels from `low` to `high`, not quantities
    whole: bool = False  # its numbers are integers, even if they are stored as floats

    @property
    def shape(self) -> tuple[int, ...]:
        return self.low.shape

    @property
    def name(self) -> str:
        return ".".join(str(part) for part in ("observation", *self.path))

    @property
    def channels_last(self) -> bool:
        """Whether, as an image, it is H×W×C: the shorter end, or the odd one out of a square."""
        if len(self.shape) != 3:
            return False
        first, middle, last = self.shape
        if middle >= MIN_IMAGE_SIDE and min(first, last) > 4 and middle in (first, last):
            return first == middle
        return last <= first

    @property
    def is_image(self) -> bool:
        if self.categorical or len(self.shape) not in (2, 3):
            return False
        return min(self.shape[:2] if self.channels_last else self.shape[-2:]) >= MIN_IMAGE_SIDE

    def pick(self, observation: Any) -> np.ndarray:
        """This field's array in a raw observation."""
        try:
            return np.asarray(reduce(lambda part, key: part[key], self.path, observation))
        except (KeyError, IndexError, TypeError, ValueError):
            raise UserError(f"{self.name} is missing from the observation, or no array") from None

    def check(self, values: np.ndarray) -> str | None:
        """What is wrong with `values`, of this field's shape, if anything."""
        if values.dtype.kind == "f" and not np.isfinite(values).all():
            return f"{self.name} holds NaN or infinity"
        if self.categorical and ((values < self.low) | (values > self.high)).any():
            return f"{self.name} is {values}, outside its space"
        return None


def fields_of(space: spaces.Space[Any], path: tuple[str | int, ...] = ()) -> list[Field]:
    """The arrays that make up an observation, in a fixed order."""
    if isinstance(space, spaces.Dict | spaces.Tuple) and not (path or len(space)):
        raise UserError(f"the observation space {space} is empty.")
    if isinstance(space, spaces.Dict):
        return [field for key in space for field in fields_of(space[key], (*path, key))]
    if isinstance(space, spaces.Tuple):
        return [field for at, part in enumerate(space) for field in fields_of(part, (*path, at))]
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        low = np.asarray(space.start, np.float64)
        sizes = space.n if isinstance(space, spaces.Discrete) else space.nvec
        return [Field(path, "int64", low, np.asarray(low + sizes - 1), categorical=True)]
    if isinstance(space, spaces.MultiBinary):
        return [Field(path, "uint8", np.zeros(space.shape), np.ones(space.shape))]
    if isinstance(space, spaces.Box):
        # Networks read float32, so nothing wider is worth storing.
        name = np.dtype(space.dtype).name
        dtype = name if name in ("bool", "uint8", "int8", "int16") else "float32"
        low, high = space.low.astype(np.float64), space.high.astype(np.float64)
        return [Field(path, dtype, low, high, whole=np.dtype(name).kind != "f")]
    raise UserError(
        f"the observation space {space} is not supported. Use Box, Discrete, MultiDiscrete or "
        "MultiBinary, or a Tuple or Dict of them."
    )


@dataclass(frozen=True)
class Actions:
    """Numbers an env's actions from 0. A MultiDiscrete space counts through its combinations."""

    shape: tuple[int, ...]  # () for Discrete
    sizes: tuple[int, ...]
    starts: tuple[int, ...]
    dtype: str = "int64"

    @classmethod
    def of(cls, space: spaces.Space[Any]) -> "Actions":
        if isinstance(space, spaces.Discrete):
            actions = cls((), (int(space.n),), (int(space.start),))
        elif isinstance(space, spaces.MultiDiscrete):
            sizes, starts = space.nvec.ravel().tolist(), space.start.ravel().tolist()
            actions = cls(space.shape, tuple(sizes), tuple(starts), np.dtype(space.dtype).name)
        else:
            kind = "continuous" if isinstance(space, spaces.Box) else "not supported"
            raise UserError(
                f"the action space {space} is {kind}. Q-learning needs Discrete or "
                "MultiDiscrete actions."
            )
        if actions.count > MAX_ACTIONS:
            raise UserError(f"{space} has {actions.count:,} actions; the limit is {MAX_ACTIONS:,}.")
        return actions

    @property
    def count(self) -> int:
        return math.prod(self.sizes)

    @property
    def is_plain(self) -> bool:
        """Whether an index is already the env's own action."""
        return not self.shape and self.starts[0] == 0

    def decode(self, index: int) -> Any:
        """The action of the env's own space."""
        if not self.shape:
            return index + self.starts[0]
        choices = np.add(np.unravel_index(index, self.sizes), self.starts)
        return choices.reshape(self.shape).astype(self.dtype)

    def legal(self, mask: Any) -> np.ndarray:
        """One flag per action, from flags per action or, for MultiDiscrete, per dimension."""
        if isinstance(mask, tuple | list) and any(np.ndim(part) for part in mask):
            if [np.shape(part) for part in mask] == [(size,) for size in self.sizes]:
                return reduce(np.logical_and.outer, mask, np.True_).ravel()
        elif np.size(mask) == self.count:
            return np.asarray(mask, bool).ravel()
        wanted = f", or a tuple of masks of sizes {self.sizes}" if self.shape else ""
        raise UserError(f"the action mask {mask!r} must have {self.count} entries{wanted}")


@dataclass(frozen=True)
class Spaces:
    """All that a network needs to know of an env."""

    fields: tuple[Field, ...]
    actions: Actions
    frame_stack: int = 1
    masked: bool = False  # whether steps carry action masks

    def describe(self) -> dict[str, Any]:
        """Plain data, from which `from_description` makes these spaces again."""
        fields = [
            vars(field) | {"low": field.low.tolist(), "high": field.high.tolist()}
            for field in self.fields
        ]
        return vars(self) | {"fields": fields, "actions": dict(vars(self.actions))}

    @classmethod
    def from_description(cls, data: dict[str, Any]) -> "Spaces":
        fields = tuple(
            Field(**_tupled(field | {end: np.array(field[end]) for end in ("low", "high")}))
            for field in data["fields"]
        )
        return cls(fields, Actions(**_tupled(data["actions"])), data["frame_stack"], data["masked"])


def _tupled(data: dict[str, Any]) -> dict[str, Any]:
    """JSON and YAML give tuples back as lists."""
    return {key: tuple(value) if isinstance(value, list) else value for key, value in data.items()}
