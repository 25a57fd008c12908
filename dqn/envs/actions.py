"""Gymnasium's action spaces as the agent sees them: one index, or one for each dimension."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from functools import cached_property, reduce
from typing import Any, Literal

import numpy as np
from gymnasium import spaces

from dqn.common.errors import UserError
from dqn.envs.action_arrays import ActionArray
from dqn.envs.nesting import leaves_of, nested, picked, tupled

MAX_ACTIONS = 4096  # in one dimension; no more combinations than this stay flat
MAX_OPTIONS = 2**18  # the dimensions times the options of the widest

# A flat mask for MultiDiscrete actions has a flag per combination, or is the masks of the
# dimensions joined end to end. Mostly its length tells which.
MaskLayout = Literal["auto", "combinations", "joined"]


class Dimensions(spaces.MultiDiscrete):
    """Actions that are factored, however few their combinations are."""


@dataclass(frozen=True)
class Actions:
    """Numbers an env's actions from 0, by counting through the combinations of its dimensions.

    Attributes:
        shape: That of an action, which is () for a `Discrete`, a `Dict` or a `Tuple`.
        sizes: How many options each dimension has.
        starts: The number of each dimension's first option.
        dtype: That of an action.
        mask_layout: How a flat mask for several dimensions is to be read.
        labels: What the actions are called, where logged data names them or skips numbers.
        arrays: What an action is made of, unless it is one array of whole numbers.
    """

    shape: tuple[int, ...]
    sizes: tuple[int, ...]
    starts: tuple[int, ...]
    dtype: str = "int64"
    mask_layout: MaskLayout = "auto"
    labels: tuple[str | float, ...] = ()
    arrays: tuple[ActionArray, ...] = ()

    @staticmethod
    def of(space: spaces.Space[Any], mask_layout: MaskLayout = "auto") -> "Actions":
        arrays = tuple(ActionArray.of(leaf, path) for path, leaf in leaves_of(space))
        sizes = tuple(size for array in arrays for size in array.sizes)
        if not sizes:
            raise UserError(f"the action space {space} is empty.")
        if max(sizes) > MAX_ACTIONS:
            raise UserError(
                f"{space} has {max(sizes):,} actions in one dimension; the limit is "
                f"{MAX_ACTIONS:,}. Split the choice into the dimensions of a MultiDiscrete, or "
                "offer candidates."
            )
        if (options := len(sizes) * max(sizes)) > MAX_OPTIONS:
            raise UserError(
                f"the action space has {len(sizes):,} dimensions of up to {max(sizes):,} options, "
                f"which makes {options:,}; the limit is {MAX_OPTIONS:,}."
            )
        if isinstance(space, spaces.Discrete):
            return Actions((), sizes, (int(space.start),))
        if isinstance(space, Dimensions):
            return FactoredActions(space.shape, sizes, (0,) * len(sizes))
        if isinstance(space, spaces.MultiDiscrete | spaces.MultiBinary):
            starts = tuple(map(int, arrays[0].low))
            return Actions.made_of(arrays[0].shape, sizes, starts, arrays[0].dtype, mask_layout)
        shape, dtype = ((), "object") if arrays[0].path else (arrays[0].shape, arrays[0].dtype)
        return Actions.made_of(shape, sizes, (0,) * len(sizes), dtype, mask_layout, (), arrays)

    @staticmethod
    def made_of(*arguments: Any, **fields: Any) -> "Actions":
        """Those of these fields, in the form that suits them."""
        flat = Actions(*arguments, **fields)
        is_large = sum(map(math.log, flat.sizes)) > math.log(MAX_ACTIONS + 0.5)
        return FactoredActions(*arguments, **fields) if is_large or any(flat.ordered) else flat

    def describe(self) -> dict[str, Any]:
        """Plain data, from which `from_description` makes them again."""
        described = asdict(self) | {"form": type(self).__name__.removesuffix("Actions")}
        optional = ("labels", "arrays", "form")  # Only the runs that use them store them.
        return {key: value for key, value in described.items() if value or key not in optional}

    @staticmethod
    def from_description(described: dict[str, Any]) -> "Actions":
        data = {"mask_layout": "combinations"} | described  # Format 1 had no other.
        data["arrays"] = [ActionArray(**tupled(array)) for array in described.get("arrays", ())]
        forms = {"": Actions, "Factored": FactoredActions, "Candidate": CandidateActions}
        return forms[data.pop("form", "")](**tupled(data))

    @property
    def options(self) -> tuple[int, ...]:
        """The shape of one state's values, and of its mask."""
        return (math.prod(self.sizes),)

    @property
    def index_shape(self) -> tuple[int, ...]:
        """The shape of the indices that stand for one action."""
        return self.options[:-1]

    @property
    def count(self) -> int:
        """How many values a network gives for one state."""
        return math.prod(self.options)

    @property
    def parts(self) -> tuple[ActionArray, ...]:
        """`arrays`, or the one array of whole numbers that an action is."""
        ends = tuple(start + size - 1 for start, size in zip(self.starts, self.sizes, strict=True))
        return self.arrays or (
            ActionArray((), self.shape, self.dtype, self.starts, ends, self.sizes),
        )

    @property
    def ordered(self) -> tuple[bool, ...]:
        """For each dimension, whether it is a quantity."""
        flags = tuple(array.ordered for array in self.arrays for _ in array.sizes)
        return flags or (False,) * len(self.sizes)

    @property
    def is_plain(self) -> bool:
        """Whether an index is already the env's own action."""
        return not (self.shape or self.starts[0] or self.labels or self.arrays)

    @cached_property
    def existing(self) -> np.ndarray:
        """The mask that allows every action, in the shape `options`."""
        return np.ones(self.options, bool)

    def all_legal(self, count: int) -> np.ndarray:
        """`count` copies of `existing`."""
        return self.existing[None].repeat(count, 0)

    def choices(self, index: Any) -> np.ndarray:
        """The option [..., dimensions] that each dimension takes in the actions `index`."""
        return np.stack(np.unravel_index(index, self.sizes), -1)

    def index(self, choices: np.ndarray) -> np.ndarray:
        """The inverse of `choices`."""
        return np.asarray(np.ravel_multi_index(tuple(np.moveaxis(choices, -1, 0)), self.sizes))

    def decode(self, index: Any) -> Any:
        """The action of the env's own space, or its label. With leading axes, a batch of them."""
        if self.labels:
            return self.labels[index]
        if not (self.shape or self.arrays):
            return index + self.starts[0]
        choices = self.choices(index)
        if not self.arrays:
            numbers = (choices + self.starts).astype(self.dtype)
            return numbers.reshape((*choices.shape[:-1], *self.shape))
        # Indexing by () makes a number of a lone Discrete, and leaves an array as it is.
        values = (array.values(own) for array, own in self._by_array(choices))
        pairs = zip(self.arrays, values, strict=True)
        return nested([(array.path, x if array.ordered else x[()]) for array, x in pairs])

    def decode_batch(self, indices: np.ndarray) -> Any:
        """Several actions, as a vector env takes them."""
        if self.labels:
            return np.array([self.labels[index] for index in indices.tolist()], self.dtype)
        return self.decode(indices)

    def encode(self, action: Any) -> np.ndarray | None:
        """The `choices` of an action of the env's own space, or None if it is no such action.

        They are floats, since a continuous value may lie between two options.
        """
        found = []
        for array in self.parts:
            try:
                given = np.asarray(picked(action, array.path))
            except (LookupError, TypeError, ValueError):
                return None
            if given.dtype.kind not in "biuf" or given.size != len(array.sizes):
                return None
            found.append(array.choices(given.ravel().astype(np.float64)))
        choices = np.concatenate(found)
        return None if np.isnan(choices).any() else choices

    def _by_array(self, choices: np.ndarray) -> Iterator[tuple[ActionArray, np.ndarray]]:
        start = 0
        for array in self.arrays:
            yield array, choices[..., start : (start := start + len(array.sizes))]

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
        """Flags in the shape `options`, from a mask in any form that an env may give."""
        if parts := self._for_each_dimension(mask):
            return np.ravel(reduce(np.logical_and.outer, parts))
        if not _is_nested(mask) and np.size(mask) == self.count:
            return np.asarray(mask, bool).ravel()
        others = f", or be masks of sizes {self.sizes}, in a tuple or joined"
        others = others if len(self.sizes) > 1 else ""
        raise UserError(f"the action mask {mask!r} must have {self.count} entries{others}")

    def mask_to_show(self, legal: np.ndarray) -> Any:
        """Flags in the shape `options`, as a user's function gets them."""
        return legal.copy()

    def _for_each_dimension(self, mask: Any) -> list[np.ndarray] | None:
        """The masks of the dimensions that are labels, if that is what `mask` holds."""
        sizes = [
            size for size, ordered in zip(self.sizes, self.ordered, strict=True) if not ordered
        ]
        if isinstance(mask, dict):  # as for Gymnasium's `sample`
            labelled = [array for array in self.arrays if not array.ordered]
            if not labelled or any(array.path[0] not in mask for array in labelled):
                return None
            mask = [picked(mask, array.path) for array in labelled]
        if _is_nested(mask):
            parts = list(_flags_in(mask))
            if [len(part) for part in parts] != sizes:
                return None
            return parts
        if self.is_joined(mask):
            return np.split(np.asarray(mask, bool).ravel(), np.cumsum(sizes[:-1]))
        return None


@dataclass(frozen=True)
class FactoredActions(Actions):
    """An index for each of D dimensions. Narrow ones are filled up with illegal options."""

    @property
    def options(self) -> tuple[int, ...]:
        return len(self.sizes), max(self.sizes)

    @cached_property
    def existing(self) -> np.ndarray:
        return np.arange(max(self.sizes)) < np.array(self.sizes)[:, None]

    @cached_property
    def maskable(self) -> np.ndarray:
        return self.existing & ~np.array(self.ordered)[:, None]

    def choices(self, index: Any) -> np.ndarray:
        return np.asarray(index)

    def index(self, choices: np.ndarray) -> np.ndarray:
        return choices

    def mask_to_show(self, legal: np.ndarray) -> Any:
        """One mask for each discrete dimension."""
        return tuple(row[own] for row, own in zip(legal, self.maskable, strict=True) if own.any())

    def is_joined(self, mask: Any) -> bool:
        return not _is_nested(mask) and np.size(mask) == np.count_nonzero(self.maskable)

    def legal(self, mask: Any) -> np.ndarray:
        legal = self.existing.copy()
        if self.is_joined(mask):
            legal[self.maskable] = np.ravel(mask)
        elif parts := self._for_each_dimension(mask):
            legal[self.maskable] = np.concatenate(parts)
        else:
            sizes = tuple(size for size in self.maskable.sum(1).tolist() if size)
            raise UserError(
                f"the action mask {mask!r:.200} must be a mask for each discrete dimension, of "
                f"sizes {sizes!r:.200}, in a tuple or joined"
            )
        return legal


@dataclass(frozen=True)
class CandidateActions(Actions):
    """The index of a row. A mask may end with the last row, or go on beyond it."""

    def legal(self, mask: Any) -> np.ndarray:
        if _is_nested(mask) or np.ndim(mask) != 1:
            raise UserError(f"the action mask {mask!r:.200} must have a flag for each candidate")
        legal, flags = np.zeros(self.count, bool), np.asarray(mask, bool)[: self.count]
        legal[: len(flags)] = flags
        return legal


def _is_nested(mask: Any) -> bool:
    if isinstance(mask, tuple | list):
        return any(_is_nested(part) or part is None or np.ndim(part) for part in mask)
    return isinstance(mask, dict)


def _flags_in(mask: Sequence[Any]) -> Iterator[np.ndarray]:
    """The innermost rows of a nested mask. None stands in the place of a `Box`."""
    for part in mask:
        if part is not None and (_is_nested(part) or np.ndim(part) > 1):
            yield from _flags_in(part)
        elif part is not None:
            yield np.atleast_1d(np.asarray(part, bool))
