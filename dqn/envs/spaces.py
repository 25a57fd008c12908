"""Gymnasium spaces as the agent sees them: observations as arrays, actions as one index."""

import math
import numbers
from dataclasses import dataclass
from functools import reduce
from typing import Annotated, Any, Literal

import numpy as np
import pydantic
from gymnasium import spaces

from dqn.common.errors import UserError

MAX_ACTIONS = 4096
MIN_IMAGE_SIDE = 8
_SPELT_OUT = 100_000  # larger bounds are read-only views of one number, where they can be

FrameStack = Annotated[int, pydantic.Field(ge=1, le=64)]
# A flat mask for MultiDiscrete actions has a flag per combination, or is the masks of the
# dimensions joined end to end. Mostly its length tells which.
MaskLayout = Literal["auto", "combinations", "joined"]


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

    def blank(self, count: int) -> np.ndarray:
        """What `count` resting envs show. It passes `check`, though 0 need not be a label."""
        if self.categorical:
            return np.full((count, *self.shape), self.low, self.dtype)
        return np.zeros((count, *self.shape), self.dtype)

    def pick(self, observation: Any) -> np.ndarray:
        """This field's array in a raw observation."""
        try:
            return as_array(reduce(lambda part, key: part[key], self.path, observation))
        except (AttributeError, KeyError, IndexError, TypeError, ValueError):
            raise UserError(f"{self.name} is missing from the observation, or no array") from None

    def check(self, values: np.ndarray) -> str | None:
        """What is wrong with `values`, of this field's shape, if anything."""
        if values.dtype.kind == "f" and not np.isfinite(values).all():
            return f"{self.name} holds NaN or infinity"
        if self.categorical and ((values < self.low) | (values > self.high)).any():
            return f"{self.name} is {values}, outside its space"
        return None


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


def require_gymnasium_space(space: Any, name: str) -> None:
    if not isinstance(space, spaces.Space):
        kind = type(space)
        is_old = kind.__module__.partition(".")[0] == "gym"
        origin = "the old gym's" if is_old else f"a {kind.__module__}.{kind.__name__}"
        raise UserError(
            f"the {name} space {space} is {origin}, and not Gymnasium's. Make it with "
            "gymnasium.spaces."
        )


def fields_of(space: spaces.Space[Any], path: tuple[str | int, ...] = ()) -> list[Field]:
    """The arrays that make up an observation, in a fixed order."""
    require_gymnasium_space(space, "observation")
    if isinstance(space, spaces.Dict | spaces.Tuple) and not (path or len(space)):
        raise UserError(f"the observation space {space} is empty.")
    if isinstance(space, spaces.Dict):
        if not path:
            _require_usable_keys(space)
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
        low, high = (_spread(_compact(end), space.shape) for end in (space.low, space.high))
        return [Field(path, dtype, low, high, whole=np.dtype(name).kind != "f")]
    where = ".".join(str(part) for part in ("observation", *path))
    is_text = np.dtype(space.dtype).kind == "U"
    raise UserError(
        f"{where} is {'text' if is_text else 'not supported'} ({type(space).__name__}). A network "
        "takes Box, Discrete, MultiDiscrete or MultiBinary, or a Tuple or Dict of them."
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


@dataclass(frozen=True)
class Actions:
    """Numbers an env's actions from 0. A MultiDiscrete space counts through its combinations."""

    shape: tuple[int, ...]  # () for Discrete
    sizes: tuple[int, ...]
    starts: tuple[int, ...]
    dtype: str = "int64"
    mask_layout: MaskLayout = "auto"
    labels: tuple[str | float, ...] = ()  # where logged data names them, or skips numbers

    @classmethod
    def of(cls, space: spaces.Space[Any], mask_layout: MaskLayout = "auto") -> "Actions":
        require_gymnasium_space(space, "action")
        if isinstance(space, spaces.Discrete):
            actions = cls((), (int(space.n),), (int(space.start),))
        elif isinstance(space, spaces.MultiDiscrete):
            sizes, starts = space.nvec.ravel().tolist(), space.start.ravel().tolist()
            dtype = np.dtype(space.dtype).name
            actions = cls(space.shape, tuple(sizes), tuple(starts), dtype, mask_layout)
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
        return not self.shape and self.starts[0] == 0 and not self.labels

    def decode(self, index: int) -> Any:
        """The action of the env's own space, or its label."""
        if self.labels:
            return self.labels[index]
        if not self.shape:
            return index + self.starts[0]
        choices = np.add(np.unravel_index(index, self.sizes), self.starts)
        return choices.reshape(self.shape).astype(self.dtype)

    def is_joined(self, mask: Any) -> bool:
        """Whether `mask` is one array that holds the masks of the dimensions end to end."""
        if len(self.sizes) == 1 or _is_nested(mask) or np.size(mask) != sum(self.sizes):
            return False
        if self.count == sum(self.sizes) and self.mask_layout == "auto":
            raise UserError(
                f"a mask of {self.count} flags for actions of sizes {self.sizes} has two readings. "
                "If it is the masks of the dimensions end to end, set env.mask_layout=joined. If "
                "it has a flag for each combination, set env.mask_layout=combinations. A tuple "
                "with one mask for each dimension needs neither"
            )
        return self.count != sum(self.sizes) or self.mask_layout == "joined"

    def legal(self, mask: Any) -> np.ndarray:
        """One flag per action, from flags per action or, for MultiDiscrete, per dimension."""
        if self.is_joined(mask):
            mask = np.split(np.ravel(mask), np.cumsum(self.sizes[:-1]))
        if _is_nested(mask):
            if [np.shape(part) for part in mask] == [(size,) for size in self.sizes]:
                return reduce(np.logical_and.outer, mask, np.True_).ravel()
        elif np.size(mask) == self.count:
            return np.asarray(mask, bool).ravel()
        parts = f", or be masks of sizes {self.sizes}, in a tuple or joined" if self.shape else ""
        raise UserError(f"the action mask {mask!r} must have {self.count} entries{parts}")


def _is_nested(mask: Any) -> bool:
    return isinstance(mask, tuple | list) and any(np.ndim(part) for part in mask)


@dataclass(frozen=True)
class TableColumn:
    """A feature of a table of logged steps."""

    name: str
    categories: tuple[str, ...] = ()  # its values, if it holds text; each is stored as its place


@dataclass(frozen=True)
class Spaces:
    """All that a network needs to know of an env."""

    fields: tuple[Field, ...]
    actions: Actions
    frame_stack: int = 1
    masked: bool = False  # whether steps carry action masks
    mask_in_observation: bool = False  # whether they are `observation["action_mask"]`
    two_player: bool = False  # whether two sides take turns, and one's gain is the other's loss
    # The features, if the spaces come from a table. The numbers among them are the first field,
    # and the categories the last.
    columns: tuple[TableColumn, ...] = ()

    @property
    def mask_fields(self) -> list[int]:
        """The positions of the fields that hold the mask: one, or one for each dimension."""
        named = (at for at, field in enumerate(self.fields) if field.path[:1] == ("action_mask",))
        return list(named) if self.mask_in_observation else []

    def describe(self) -> dict[str, Any]:
        """Plain data, from which `from_description` makes these spaces again."""
        fields = [
            vars(field)
            | {end: _compact(getattr(field, end)).tolist() for end in ("low", "high")}
            | {"shape": field.shape}
            for field in self.fields
        ]
        actions = _without_empty(vars(self.actions), "labels")
        columns = [dict(vars(column)) for column in self.columns]
        described = vars(self) | {"fields": fields, "actions": actions, "columns": columns}
        return _without_empty(described, "two_player", "columns")

    @classmethod
    def from_description(cls, data: dict[str, Any]) -> "Spaces":
        # Format 1 spelt out every bound, and had one kind of mask.
        fields = []
        for field in map(dict, data["fields"]):
            shape = tuple(field.pop("shape")) if "shape" in field else np.shape(field["low"])
            bounds = {end: _spread(field[end], shape) for end in ("low", "high")}
            fields.append(Field(**_tupled(field | bounds)))
        actions = Actions(**_tupled({"mask_layout": "combinations"} | data["actions"]))
        masks = data["masked"], data.get("mask_in_observation", False)
        columns = tuple(TableColumn(**_tupled(column)) for column in data.get("columns", ()))
        two_player = data.get("two_player", False)
        return cls(tuple(fields), actions, data["frame_stack"], *masks, two_player, columns)


def _without_empty(data: dict[str, Any], *optional: str) -> dict[str, Any]:
    """Only the runs that use an optional key store it."""
    return {key: value for key, value in data.items() if value or key not in optional}


def _tupled(data: dict[str, Any]) -> dict[str, Any]:
    """JSON and YAML give tuples back as lists."""
    return {key: tuple(value) if isinstance(value, list) else value for key, value in data.items()}
