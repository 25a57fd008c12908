"""Gymnasium's observation spaces as the agent sees them: a list of arrays of fixed shapes."""

import math
import numbers
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from dqn.common.errors import UserError
from dqn.envs.nesting import Path, nested, picked, require_gymnasium_space, tupled

MIN_IMAGE_SIDE = 8
MAX_ROWS = 4096  # of a set
_SPELT_OUT = 100_000  # larger bounds are read-only views of one number, where they can be


class Sets(NamedTuple):
    """How to read the sets of rows in an observation.

    Attributes:
        candidates: Where the rows are that the actions stand for, if any do.
        most_candidates: The room for those.
        most_rows: The room for the rows of any other set.
    """

    candidates: Path | None = None
    most_candidates: int = MAX_ROWS
    most_rows: int = MAX_ROWS


ANY_SETS = Sets()


@dataclass(frozen=True, eq=False)
class Field:
    """One array in an observation."""

    path: Path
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
    def is_whole(self) -> bool:
        """Whether its numbers are integers, however they are stored."""
        return self.whole or self.dtype != "float32"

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

    def blank(self, count: int) -> np.ndarray:
        """What `count` resting envs show. It passes `check`, though 0 need not be a label."""
        if self.categorical:
            return np.full((count, *self.shape), self.low, self.dtype)
        return np.zeros((count, *self.shape), self.dtype)

    def pick(self, observation: Any) -> np.ndarray:
        """This field's array in a raw observation."""
        try:
            return as_array(picked(observation, self.path))
        except (AttributeError, KeyError, IndexError, TypeError, ValueError):
            raise UserError(f"{self.name} is missing from the observation, or no array") from None

    def pick_batch(self, observations: Any) -> np.ndarray:
        """Its arrays in the observations of a vector env, [envs, ...]."""
        return self.pick(observations)

    def check(self, values: np.ndarray) -> str | None:
        """What is wrong with `values`, of this field's shape, if anything."""
        if values.dtype.kind == "f" and not np.isfinite(values).all():
            return f"{self.name} holds NaN or infinity"
        if self.categorical and ((values < self.low) | (values > self.high)).any():
            return f"{self.name} is {values}, outside its space"
        return None

    def raw(self, stored: np.ndarray) -> Any:
        """One stored value, as an env would give it."""
        return stored.astype(np.int64) if self.whole and self.dtype == "float32" else stored.copy()

    def describe(self) -> dict[str, Any]:
        """Plain data, from which `field_from` makes it again."""
        ends = {end: _compact(getattr(self, end)).tolist() for end in ("low", "high")}
        return vars(self) | ends | {"shape": self.shape}


@dataclass(frozen=True, eq=False)
class SetField(Field):
    """A changing number of rows, as [room, numbers + 1]. The last column is 1 in rows that exist.

    Attributes:
        row: The arrays of one row, whose numbers lie end to end.
        stacked: The env gives arrays with the rows on their first axis, and not a tuple of rows.
        padded: It is a `Box`, and the action mask says which rows exist.
        candidates: Each row is an action.
    """

    row: tuple[Field, ...] = ()
    stacked: bool = True
    padded: bool = False
    candidates: bool = False

    @classmethod
    def of(cls, space: spaces.Sequence | spaces.Box, path: Path, sets: Sets) -> "SetField":
        name, candidates = ".".join(map(str, ("observation", *path))), path == sets.candidates
        room = sets.most_candidates if candidates else sets.most_rows
        if isinstance(space, spaces.Sequence):
            row, stacked = fields_of(space.feature_space), space.stack
        else:
            row, stacked = [Field((), "float32", space.low.min(0), space.high.max(0))], True
        if not row or any(isinstance(field, SetField) for field in row):
            raise UserError(f"each row of {name} must be a fixed number of numbers.")
        shape = (room, sum(field.low.size for field in row) + 1)
        ends = _spread(-np.inf, shape), _spread(np.inf, shape)
        padded = isinstance(space, spaces.Box)
        return cls(path, "float32", *ends, False, False, tuple(row), stacked, padded, candidates)

    @property
    def is_image(self) -> bool:
        return False

    def blank(self, count: int) -> np.ndarray:
        values = super().blank(count)
        values[:, 0, -1] = 1  # so that there is an action to take
        return values

    def rows(self, observation: Any) -> np.ndarray:
        """The rows in a raw observation, [rows, numbers + 1]."""
        try:
            given = picked(observation, self.path)
            parts = [
                field.pick(given) if self.stacked else np.array([field.pick(x) for x in given])
                for field in self.row
            ]
        except (UserError, LookupError, TypeError, ValueError):
            raise UserError(f"{self.name} is missing, or its rows do not fit their space") from None
        count = len(parts[0]) if parts[0].ndim else 1
        for field, part in zip(self.row, parts, strict=True):
            if count and (part.shape != (count, *field.shape) or part.dtype.kind not in "biuf"):
                raise UserError(
                    f"{self.name} must be rows of numbers, each of shape {field.shape}, but it "
                    f"has shape {part.shape} and type {part.dtype}"
                )
            if count and field.categorical and field.check(part):
                raise UserError(f"a row of {self.name} holds a label outside its space")
        flat = [x.reshape(count, f.low.size) for f, x in zip(self.row, parts, strict=True)]
        return np.concatenate([*flat, np.ones((count, 1))], 1, dtype=np.float32)

    def pick(self, observation: Any) -> np.ndarray:
        rows, values = self.rows(observation), np.zeros(self.shape, np.float32)
        if len(rows) > len(values):
            raise UserError(
                f"{self.name} has {len(rows):,} rows, and there is room for {len(values):,}. "
                + self._how_to_make_room(len(rows))
            )
        values[: len(rows)] = rows
        return values

    def pick_batch(self, observations: Any) -> np.ndarray:
        """Only a `Box` can come as a batch."""
        rows = super().pick(observations)
        if rows.ndim < 3 or rows.shape[2:] != self.row[0].shape:
            return rows  # The caller reports its shape.
        flags = np.ones((*rows.shape[:2], 1))
        return np.concatenate([rows.reshape(*rows.shape[:2], -1), flags], 2, dtype=np.float32)

    def _how_to_make_room(self, rows: int) -> str:
        if self.padded:
            return "A Box must keep the shape of its space"
        if rows > MAX_ROWS:
            return f"The limit is {MAX_ROWS:,}, so have the env show only those that matter most"
        more = min(2 * rows, MAX_ROWS)
        return (
            f"Set env.max_rows to the most that it can have, up to {MAX_ROWS:,}. A saved run goes "
            f"on with `dqn resume RUN env.max_rows={more}`, or with "
            f"dqn.resume(run, env={{'max_rows': {more}}})"
        )

    def raw(self, stored: np.ndarray) -> Any:
        rows = stored[:, :-1] if self.padded else stored[stored[:, -1] != 0, :-1]
        ends = np.cumsum([field.low.size for field in self.row])
        parts = [
            (field.path, field.raw(part.reshape(-1, *field.shape).astype(field.dtype)))
            for field, part in zip(self.row, np.split(rows, ends[:-1], 1), strict=True)
        ]
        if self.stacked:
            return nested(parts)
        return tuple(nested([(path, x[at]) for path, x in parts]) for at in range(len(rows)))

    def describe(self) -> dict[str, Any]:
        return super().describe() | {"row": [field.describe() for field in self.row]}


def field_from(described: dict[str, Any]) -> Field:
    data = dict(described)
    # Format 1 spelt out every bound.
    shape = tuple(data.pop("shape")) if "shape" in data else np.shape(data["low"])
    data |= {end: _spread(data[end], shape) for end in ("low", "high")}
    if "row" in data:
        return SetField(**tupled(data | {"row": [field_from(each) for each in data["row"]]}))
    return Field(**tupled(data))


def as_array(value: Any) -> np.ndarray:
    """`np.asarray`, which also takes any tensor, and a table's row of numbers of several types."""
    try:
        array = np.asarray(value)
    except (RuntimeError, TypeError):  # A tensor has a gradient, or is on a GPU.
        if isinstance(value, list | tuple):
            return np.asarray([as_array(part) for part in value])
        return np.asarray(value.tolist())
    if array.dtype == object and all(isinstance(x, numbers.Number | np.bool_) for x in array.flat):
        return array.astype(np.float64)
    return array


def fields_of(space: spaces.Space[Any], path: Path = (), sets: Sets = ANY_SETS) -> list[Field]:
    """The arrays that make up an observation, in a fixed order."""
    require_gymnasium_space(space, "observation")
    if isinstance(space, spaces.Dict | spaces.Tuple) and not (path or len(space)):
        raise UserError(f"the observation space {space} is empty.")
    if isinstance(space, spaces.Dict):
        if not path:
            _require_usable_keys(space)
        # As an input, a mask of candidates would tie the agent to their order and their number.
        keys = [key for key in space if path or key != "action_mask" or sets.candidates is None]
        return [field for key in keys for field in fields_of(space[key], (*path, key), sets)]
    if isinstance(space, spaces.Tuple):
        return [f for at, part in enumerate(space) for f in fields_of(part, (*path, at), sets)]
    if isinstance(space, spaces.Sequence) or (
        isinstance(space, spaces.Box) and path == sets.candidates
    ):
        return [SetField.of(space, path, sets)]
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
        low, high = (_spread(_compact(end), space.shape) for end in (space.low, space.high))
        return [Field(path, dtype, low, high, whole=np.dtype(name).kind != "f")]
    where = ".".join(str(part) for part in ("observation", *path))
    is_text = np.dtype(space.dtype).kind == "U"
    raise UserError(
        f"{where} is {'text' if is_text else 'not supported'} ({type(space).__name__}). A network "
        "takes Box, Discrete, MultiDiscrete or MultiBinary, or a Tuple, Dict or Sequence of them."
    )


def _require_usable_keys(space: spaces.Dict) -> None:
    """Refuses a key that no network can read, and names the wrapper that leaves it out."""
    errors = {}
    for key in space:
        try:
            fields_of(space[key], (key,))
        except UserError as error:
            errors[key] = error
    if not errors:
        return
    key, usable = next(iter(errors)), ", ".join(str(key) for key in space if key not in errors)
    wrapper = f"{{_target_: gymnasium.wrappers.FilterObservation, filter_keys: [{usable}]}}"
    if type(space[key]).__module__.startswith("minigrid."):
        wrapper = "minigrid.wrappers.ImgObsWrapper"
    mend = f" To leave it out, add 'env.wrappers=[{wrapper}]'." if usable else ""
    raise UserError(f"{errors[key]}{mend}")


def _compact(bound: np.ndarray) -> np.ndarray:
    """One number, if all are the same. A large image's bounds would outweigh a dozen frames."""
    return np.asarray(bound.flat[0]) if bound.size and bound.min() == bound.max() else bound


def _spread(bound: Any, shape: tuple[int, ...]) -> np.ndarray:
    values = np.array(bound, np.float64)
    if math.prod(shape) < _SPELT_OUT:
        return np.full(shape, values)
    return np.broadcast_to(values, shape)
