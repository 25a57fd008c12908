"""Finds features that tell nothing. On a noisy log, a network learns their noise instead."""

from collections.abc import Sequence

import numpy as np

from dqn.data.checks.relations import one_hot
from dqn.data.checks.step_sample import StepSample
from dqn.data.log import Log

# With fewer steps a real effect could hide, and with more a network is hardly misled.
_FEWEST_STEPS, _MOST_STEPS, _MOST_FEATURES = 5_000, 100_000, 16
_BINS, _DOUBT = 6, 0.05


def idle_features(log: Log, judged: Sequence[bool]) -> list[int]:
    """Those of the `judged` features that add nothing to the others, alone or with any one.

    They are tested against the action, the next two rewards, the ending and the others' changes.
    """
    is_small = log.transitions <= _MOST_STEPS and len(judged) <= _MOST_FEATURES
    if not is_small or log.transitions < _FEWEST_STEPS or log.action.ndim > 1:
        return []
    rows, features = np.flatnonzero(~log.last), StepSample(log).features
    now, action, episode = features(rows), log.action[rows], log.first.cumsum()[rows]
    changes = features(rows + 1) - now
    bins = [_binned(log, at, values, rows) for at, values in enumerate(now)]
    outcomes = [
        log.reward[rows + 1],
        log.reward.take(rows + 2, mode="wrap"),
        log.terminal[rows + 1],
    ]
    kept = list(range(len(judged)))
    for at in np.flatnonzero(judged).tolist():  # One by one, so that of two copies one stays.
        others = [other for other in kept if other != at]
        plain = [np.zeros_like(action), *(bins[other] for other in others)]
        contexts = [_joined(action, each) for each in plain]
        tests = [(values, contexts) for values in (*outcomes, *changes[others])]
        tests += [(taken, plain) for taken in one_hot(action, _BINS).T]
        level = _DOUBT / len(tests) / len(plain)
        # A feature that is fixed for an episode compares whole episodes, whose steps share luck.
        is_fixed = not np.diff(bins[at])[np.diff(episode) == 0].any()
        units = episode if is_fixed else rows
        if all(_least_p_value(bins[at], units, *test) > level for test in tests):
            kept.remove(at)
    return [at for at in range(len(judged)) if at not in kept] if kept else []


def _binned(log: Log, at: int, values: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """A number from 0 for each value or each range of values, and one more for the blanks."""
    columns = log.spaces.columns
    distinct, places = np.unique(values, return_inverse=True)
    if columns[at].categories:
        return places
    if len(distinct) > 2 * _BINS:
        edges = np.quantile(values, np.arange(1, _BINS) / _BINS)
        places = np.searchsorted(edges, values) + np.searchsorted(edges, values, "right")
    blank = np.isnan(log.frames[0][rows, sum(not each.categories for each in columns[:at])])
    return np.where(blank, 0, places + 1)


def _joined(one: np.ndarray, other: np.ndarray) -> np.ndarray:
    return np.unique(one * (other.max() + 1) + other, return_inverse=True)[1]


def _means(values: np.ndarray, groups: np.ndarray) -> np.ndarray:
    return (np.bincount(groups, values) / np.bincount(groups).clip(min=1))[groups]


def _least_p_value(
    bins: np.ndarray, units: np.ndarray, outcome: np.ndarray, contexts: list[np.ndarray]
) -> float:
    """Of χ² tests that `outcome` has one mean in all `bins`, within each group of a context.

    Steps with the same number in `units` need not be independent.
    """
    from scipy.special import chdtrc  # Here, since every run on a table imports this file.

    rest, least = outcome.astype(float), 1.0
    for context in contexts * 3:
        rest = rest - _means(rest, context)
    for context in contexts:
        centred, cells = rest - _means(rest, context), _joined(context, bins)
        variance = _means(centred**2, context) + 1e-12 * outcome.var() + 1e-30
        scores = centred / np.sqrt(variance)
        explained = _means(scores, cells)
        by_unit = np.bincount(_joined(units, cells), scores - explained)
        design_effect = max(1.0, np.sum(by_unit**2) / len(scores))
        statistic = np.sum(explained**2) / design_effect
        freedom = max(1, cells.max() + 1 - len(np.unique(context)))
        least = min(least, float(chdtrc(freedom, statistic)))
    return least
