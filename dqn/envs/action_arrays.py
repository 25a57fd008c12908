"""One array of an action: the options of its dimensions, and the numbers that they stand for."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from gymnasium import spaces

from dqn.common.errors import UserError
from dqn.envs.nesting import Path, require_gymnasium_space

LEVELS = 65  # of a continuous dimension, with its ends, its middle and its quarters among them


@dataclass(frozen=True)
class ActionArray:
    """One array in an action. Each of its numbers is a dimension.

    Attributes:
        path: The keys and positions that lead to it.
        shape: () for a `Discrete`.
        dtype: The env's.
        low: The first option of each dimension.
        high: The last. The others lie evenly between the two.
        sizes: How many options each dimension has.
        ordered: Whether they are quantities, as in a `Box`, rather than labels.
        labels: What a table's column calls its options, if it names them or skips numbers.
    """

    path: Path
    shape: tuple[int, ...]
    dtype: str
    low: tuple[float, ...]
    high: tuple[float, ...]
    sizes: tuple[int, ...]
    ordered: bool = False
    labels: tuple[str | float, ...] = ()

    @classmethod
    def of(cls, space: spaces.Space[Any], path: Path) -> "ActionArray":
        require_gymnasium_space(space, "action")
        name = ".".join(map(str, ("action", *path)))
        if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
            sizes = np.asarray(space.n if isinstance(space, spaces.Discrete) else space.nvec)
            low, high = np.asarray(space.start), space.start + sizes.astype(np.int64) - 1
        elif isinstance(space, spaces.MultiBinary):
            low, high, sizes = (np.full(space.shape, number) for number in (0, 1, 2))
        elif isinstance(space, spaces.Box):
            low, high = _bounds(space, name)
            whole = np.dtype(space.dtype).kind != "f"
            sizes = np.minimum(high - low + 1, LEVELS) if whole else np.where(low < high, LEVELS, 1)
        else:
            raise UserError(
                f"{name} is a {type(space).__name__}, which is not supported. Actions may be "
                "Discrete, MultiDiscrete, MultiBinary or a bounded Box, or a Dict or Tuple of them."
            )
        ends = (tuple(np.ravel(end).tolist()) for end in (low, high))
        counts = tuple(np.ravel(sizes).astype(np.int64).tolist())
        is_box, dtype = isinstance(space, spaces.Box), np.dtype(space.dtype).name
        return cls(path, tuple(space.shape or ()), dtype, next(ends), next(ends), counts, is_box)

    @property
    def name(self) -> str:
        return ".".join(map(str, ("action", *self.path)))

    def __str__(self) -> str:
        low, high = (end[0] if len(set(end)) == 1 else list(end) for end in (self.low, self.high))
        return f"{self.name} in {self.dtype} of shape {self.shape} from {low} to {high}"

    @cached_property
    def line(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """`low`, `high`, and the step from one option to the next, each [dimensions]."""
        low, high = np.array(self.low), np.array(self.high)
        return low, high, (high - low) / np.maximum(np.array(self.sizes) - 1, 1)

    def values(self, choices: np.ndarray) -> np.ndarray:
        """What `choices` [..., dimensions] stand for, as [..., *shape]."""
        if self.labels:
            return np.asarray(np.array(self.labels)[choices[..., 0]])
        low, high, step = self.line
        numbers = np.minimum(low + choices * step, high) if self.ordered else low + choices
        if self.ordered and not self.dtype.startswith("float"):
            numbers = numbers.round()
        return numbers.astype(self.dtype).reshape((*choices.shape[:-1], *self.shape))

    def choices(self, values: np.ndarray) -> np.ndarray:
        """The inverse of `values`, not yet rounded. NaN stands for what is outside the space."""
        low, high, step = self.line
        slack = 1e-6 * np.maximum(np.abs(low), np.abs(high)) * self.ordered  # float32's rounding
        inside = (low - slack <= values) & (values <= high + slack)
        if not self.ordered:
            inside &= values % 1 == 0
        return np.where(inside, (values.clip(low, high) - low) / np.where(step, step, 1), np.nan)


def _bounds(space: spaces.Box, name: str) -> tuple[np.ndarray, np.ndarray]:
    low, high = space.low.astype(np.float64), space.high.astype(np.float64)
    # Envs often spell "no bound" as the largest number of their type.
    if not space.is_bounded() or np.abs([low, high]).max(initial=0) > 1e30:
        raise UserError(
            f"{name} is a Box without bounds ({space}), so there is no range to choose from. Give "
            "it the lowest and highest values that make sense, as in Box(-1, 1, shape)."
        )
    return low, high
