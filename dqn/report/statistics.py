"""Statistics for few runs, after Agarwal et al. 2021 (arXiv:2108.13264).

`scores` is always one sequence per task, holding one score per run. Tasks may differ in their
number of runs, and count equally all the same.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

RESAMPLES = 5000
PERCENTILES = (2.5, 97.5)


class Interval(NamedTuple):
    """A value and its 95% interval. One run shows no spread, so it gives no interval."""

    value: float
    low: float | None = None
    high: float | None = None


def interquartile_mean(values: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
    """The mean of the middle half along the last axis: [..., N] -> [...].

    With equal weights this drops N // 4 values from each end. Otherwise it drops that same share
    of the total weight.
    """
    count = values.shape[-1]
    cut = count // 4
    if weights is None:
        return np.sort(values)[..., cut : count - cut].mean(-1)
    order = np.argsort(values)
    reached = np.cumsum((weights * count / weights.sum())[order], axis=-1)
    kept = np.diff(np.clip(reached, cut, count - cut), prepend=cut)
    return (np.take_along_axis(values, order, -1) * kept).sum(-1) / (count - 2 * cut)


def iqm_estimate(scores: Sequence[ArrayLike], resamples: int = RESAMPLES) -> Interval:
    """The interquartile mean over runs and tasks. The bootstrap redraws runs within each task."""
    tasks = _checked(scores)
    weights = np.concatenate([np.full(len(task), 1 / len(task)) for task in tasks])
    value = float(interquartile_mean(np.concatenate(tasks), weights))
    if min(map(len, tasks)) < 2:
        return Interval(value)
    rng = np.random.default_rng(0)
    redrawn = np.hstack([rng.choice(task, (resamples, len(task))) for task in tasks])
    return _with_interval(value, interquartile_mean(redrawn, weights))


def probability_of_improvement(
    scores: Sequence[ArrayLike], rival_scores: Sequence[ArrayLike], resamples: int = RESAMPLES
) -> Interval:
    """The chance that a run beats a rival's run on a random task; a tie counts half.

    The bootstrap redraws each side's runs independently within each task.
    """
    if len(scores) != len(rival_scores):
        raise ValueError(f"need the same tasks, got {len(scores)} and {len(rival_scores)}")
    wins = [
        (np.sign(ours[:, None] - theirs) + 1) / 2
        for ours, theirs in zip(_checked(scores), _checked(rival_scores), strict=True)
    ]
    value = float(np.mean([table.mean() for table in wins]))
    if min(min(table.shape) for table in wins) < 2:
        return Interval(value)
    rng = np.random.default_rng(0)

    def shares(runs: int) -> np.ndarray:
        # A resample only reweights the table of wins, so no pair is compared twice.
        return rng.multinomial(runs, np.full(runs, 1 / runs), resamples) / runs

    redrawn = [(shares(len(table)) @ table * shares(len(table.T))).sum(-1) for table in wins]
    return _with_interval(value, np.mean(redrawn, axis=0).clip(0, 1))  # against rounding


def _checked(scores: Sequence[ArrayLike]) -> list[np.ndarray]:
    tasks = [np.asarray(task, dtype=float) for task in scores]
    if not tasks or any(task.ndim != 1 or not task.size for task in tasks):
        raise ValueError("scores must be one non-empty sequence of run scores per task")
    if not all(np.isfinite(task).all() for task in tasks):
        raise ValueError("scores must be finite")
    # Sorted, so that the order in which runs were found cannot move an interval.
    return [np.sort(task) for task in tasks]


def _with_interval(value: float, redrawn: np.ndarray) -> Interval:
    low, high = np.percentile(redrawn, PERCENTILES)
    return Interval(value, float(low), float(high))
