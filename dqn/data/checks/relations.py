"""Tests of how columns depend on each other. Each column is an array [N]."""

import numpy as np

# So many rows must differ from a column's usual value, before a match counts as more than luck.
EVIDENCE = 5


def varies(values: np.ndarray, least: int = EVIDENCE) -> bool:
    """Whether at least `least` values differ from the most common one. A flag needs more rows."""
    counts = np.unique(values, return_counts=True)[1]
    return len(values) - int(counts.max(initial=0)) >= least and (
        len(counts) > 2 or len(values) >= 16
    )


def is_function(values: np.ndarray, *keys: np.ndarray) -> bool:
    """Whether rows with equal `keys` have equal `values`. Most rows must have such a partner."""
    order = np.lexsort(keys)
    same = np.all([np.diff(key[order]) == 0 for key in keys], 0)
    return 2 * int(same.sum()) >= len(values) and not np.diff(values[order])[same].any()


def follows_from(values: np.ndarray, key: np.ndarray) -> bool:
    """As `is_function`, but a key need not recur if `values` turn once at most as it rises."""
    order = np.argsort(key)
    changes = np.diff(values[order])
    if changes[np.diff(key[order]) == 0].any():
        return False
    turns = np.count_nonzero(np.diff(np.sign(changes[changes != 0])))
    return int(turns) <= 1 or is_function(values, key)


def is_small(error: np.ndarray, values: np.ndarray) -> bool:
    """Whether an `error` in `values` is no more than float32, or rounding to cents, would leave."""
    allowed = 3e-7 * np.abs(values).max() + min(0.01, 0.005 * values.std())
    return bool(np.sqrt(np.mean(error**2)) <= allowed)


def one_hot(values: np.ndarray, most: int = 16) -> np.ndarray:
    """A column for each of the `most` commonest values, [N, up to `most`]."""
    distinct, counts = np.unique(values, return_counts=True)
    return (values[:, None] == distinct[np.argsort(-counts, kind="stable")[:most]]).astype(float)


def standardized(columns: np.ndarray) -> np.ndarray:
    centred = columns - columns.mean(0)
    return np.asarray(centred / np.maximum(centred.std(0), 1e-30))


def span(*inputs: np.ndarray) -> np.ndarray:
    """An orthonormal basis [N, K] of a constant and `inputs`, which are each [N] or [N, some]."""
    columns = np.column_stack([np.ones(len(inputs[0])), standardized(np.column_stack(inputs))])
    basis, sizes, _ = np.linalg.svd(columns, full_matrices=False)
    return np.asarray(basis[:, sizes > 1e-6 * sizes[0]])


def residual(values: np.ndarray, basis: np.ndarray) -> np.ndarray:
    """What least squares on a `span` leaves of `values`."""
    return np.asarray(values - basis @ (basis.T @ values))


def is_linear(values: np.ndarray, basis: np.ndarray) -> bool:
    """Whether `values` lie in a `span`, and vary enough for that to be no accident."""
    enough = len(values) >= basis.shape[1] + EVIDENCE
    return enough and is_small(residual(values, basis), values) and varies(values)
