"""Finds a feature that an env keeps apart in wide numbers, and that float32 would merge."""

from collections.abc import Sequence

import numpy as np

from dqn.common.errors import UserError
from dqn.envs.fields import Field

# One observation as the env gave it, with an array for each field.
Observation = Sequence[np.ndarray]

# Changes below this are detail, in the env's units or as a share of the widest feature's range.
_DETAIL = 1e-3
_NOISE = 1e-14  # as a share of a number's size, in float64
_CONSTANT = 1e-6  # A feature whose spread is below this share of its size is scaled to 0.


class WideNumbers:
    """A sample of observations, if they hold any float64 or other numbers wider than float32."""

    def __init__(self, fields: Sequence[Field]) -> None:
        self._fields = fields
        self._sample: list[Observation] = []

    def add(self, observation: Observation) -> None:
        pairs = list(zip(self._fields, observation, strict=True))
        # The backend reports an array that does not fit its field.
        fits = all(x.shape == field.shape and x.dtype.kind in "biuf" for field, x in pairs)
        if fits and any(_is_wide(*pair) for pair in pairs):
            self._sample.append([values.copy() for values in observation])

    @property
    def are_large(self) -> bool:
        """Whether rounding could take more than detail from any of the first observation's."""
        return any(
            _is_wide(field, values) and np.abs(values).max(initial=0) * _CONSTANT > _DETAIL
            for observation in self._sample[:1]
            for field, values in zip(self._fields, observation, strict=True)
        )

    def require_kept_apart(self) -> None:
        """Refuse the env if most of what some feature does in the sample is lost in float32."""
        if self._sample:
            _require_kept_apart(self._fields, self._sample)


def _require_kept_apart(fields: Sequence[Field], sample: Sequence[Observation]) -> None:
    tables = [np.stack(rows).reshape(len(sample), -1) for rows in zip(*sample, strict=True)]
    if not all(np.isfinite(table).all() for table in tables):
        return  # That has a message of its own.
    widest = max(np.ptp(table.astype(float), axis=0).max(initial=0) for table in tables)
    for field, table in zip(fields, tables, strict=True):
        if _is_wide(field, table) and (lost := lost_in_float32(table, min(widest, 1))):
            at, rows = lost
            place = [int(index) for index in np.unravel_index(at, field.shape)]
            first, second = table[rows, at].tolist()
            raise UserError(
                f"{field.name}{place or ''} has values such as {first!r} and {second!r}, which a "
                "network cannot tell apart: it computes in float32, with 7 digits. Subtract a "
                "starting value in the env, as in the time since the episode began. If those "
                "digits do not matter, have the env return float32."
            )


def lost_in_float32(
    table: np.ndarray, unit: float = 1, share: float = 0.5
) -> tuple[int, np.ndarray] | None:
    """A column of `table` [rows, columns] that a network cannot read, and two rows that show it.

    Args:
        table: Finite numbers.
        unit: Changes that are tiny beside this are detail.
        share: So many of the gaps between a column's values may be too small for float32.
    """
    order = np.argsort(table, axis=0)
    values = np.take_along_axis(table, order, 0).astype(float)
    size, gaps = np.abs(values).max(0), np.diff(values, axis=0)
    counts = gaps > np.maximum(_DETAIL * unit, _NOISE * size)
    merged = counts & (gaps < np.spacing(np.abs(values[1:]).astype(np.float32)))
    is_flat = counts.any(0) & (values.std(0) < _CONSTANT * size)
    for at in np.flatnonzero(is_flat | (merged.sum(0) > share * counts.sum(0))).tolist():
        low = int(np.argmax(merged[:, at] if merged[:, at].any() else counts[:, at]))
        return at, order[low : low + 2, at]
    return None


def _is_wide(field: Field, values: np.ndarray) -> bool:
    narrow = np.can_cast(values.dtype, np.float32)
    return field.dtype == "float32" and values.dtype.kind in "iuf" and not narrow
