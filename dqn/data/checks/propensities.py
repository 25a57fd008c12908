"""Recognizes a propensity: the chance that the logging policy gave the action which it took."""

from collections.abc import Callable

import numpy as np

from dqn.data.checks.relations import is_linear, residual, span, standardized

_LEAST_ROWS = 30


def is_propensity(values: np.ndarray, action: np.ndarray, others: Callable[[], np.ndarray]) -> bool:
    """Whether `values` [N] are propensities, in percent, inverted or as logarithms too.

    Args:
        values: The column.
        action: The action on each row, [N].
        others: Gives what the policy may have gone by, [N, F].
    """
    low, high = values.min(), values.max()
    if len(values) < _LEAST_ROWS or low == high:
        return False
    readings = [values] if low > 0 and high <= 1 else []
    readings += [values / 100] if low > 0 and 1 < high <= 100 else []
    readings += [1 / values] if low >= 1 else []
    readings += [np.exp(values)] if low > -50 and high <= 0 else []
    count = len(np.unique(action))
    # The inverse of a propensity has the number of actions as its mean.
    readings = [each for each in readings if 0.5 < np.mean(1 / each) / count < 1.6]
    # What the other features settle was known before the choice.
    if not readings or is_linear(values, span(inputs := others())):
        return False
    return any(
        _match_their_frequencies(each, count) or _come_from_a_policy(each, action, inputs)
        for each in readings
    )


def _match_their_frequencies(chances: np.ndarray, count: int) -> bool:
    """If k actions always have the chance p, as under ε-greedy, then k·p of the rows hold p."""
    distinct, rows = np.unique(chances, return_counts=True)
    expected = len(chances) * distinct
    actions = np.maximum(np.round(rows / expected), 1)
    shares = actions * distinct
    noise = np.sqrt(actions * expected * np.maximum(1 - shares, 0.1))
    fits = np.abs(rows - actions * expected) <= 4 * noise + 0.03 * rows
    # Rare actions are too few to count exactly.
    slack = 0.1 * count + 3 * np.sqrt(np.sum(actions / expected))
    if (actions > 2).sum() > 1:  # Any count is near to some large multiple.
        return False
    return bool(fits.all() and abs(actions.sum() - count) <= slack and abs(shares.sum() - 1) < 0.05)


def _come_from_a_policy(chances: np.ndarray, action: np.ndarray, others: np.ndarray) -> bool:
    # Each action's inverse propensities add up to the number of rows.
    rows = np.bincount(action)
    sums = np.bincount(action, 1 / chances)[rows > 0] / len(action)
    if np.average(np.abs(np.log(sums)), weights=rows[rows > 0]) > 0.5:
        return False
    common = [action == each for each in np.argsort(-rows, kind="stable")[:16] if rows[each] >= 12]
    # Weighted by them, each action's rows look like all rows, however the policy chose.
    inputs = standardized(others)
    before, noise = _imbalance(inputs, common, np.ones(len(action)))
    after, weighted_noise = _imbalance(inputs, common, 1 / chances)
    if not common or after > 0.3 * before + 2 * weighted_noise:
        return False
    undone = before > 6 * noise and after < 0.2 * before + noise
    return undone or _differ_by_action(np.log(chances), common, others)


def _differ_by_action(logs: np.ndarray, taken: list[np.ndarray], others: np.ndarray) -> bool:
    """A feature has one relation to the others. A propensity has another for each action."""
    rows = np.any(taken, 0)
    shared = span(others[rows], *(each[rows] for each in taken))
    error = np.sum(residual(logs[rows], shared) ** 2) / max(1, rows.sum() - shared.shape[1])
    bases = [span(others[each]) for each in taken]
    free = sum(len(basis) - basis.shape[1] for basis in bases)
    apart = sum(np.sum(residual(logs[each], b) ** 2) for each, b in zip(taken, bases, strict=True))
    return bool(free >= 20 and error > 1e-6 * logs.var() and apart / free < 0.4 * error)


def _imbalance(
    inputs: np.ndarray, taken: list[np.ndarray], weights: np.ndarray
) -> tuple[float, float]:
    """How far the actions' weighted means of `inputs` are from 0, and how far by chance alone."""
    found = noise = 0.0
    for rows in taken:
        shares = weights[rows] / weights[rows].sum()
        found += float(rows.sum() * np.sum((shares @ inputs[rows]) ** 2))
        noise += float(rows.sum() * inputs.shape[1] * (shares @ shares))
    return found, noise
