"""Finds rows that follow each other, in a table that is read as single decisions."""

import numpy as np

from dqn.data.checks.relations import one_hot, residual, span
from dqn.data.log import Log

_FEWEST_ROWS, _MOST_ROWS, _MOST_COLUMNS = 40, 5_000, 32
# Rows so far apart share any drift or sorting, but one hardly leads to the other.
_FAR = 8
_LEAST_SHARE, _DOUBT = 0.03, 1e-6


def sign_of_a_sequence(log: Log) -> str | None:
    """What shows that each of these episodes of one step leads to the next, if anything does."""
    rows = log.starts[:_MOST_ROWS]
    if len(rows) < _FEWEST_ROWS:
        return None
    numbers, flags = list[np.ndarray](), list[np.ndarray]()
    for field, frames in zip(log.spaces.fields, log.frames, strict=True):
        for values in frames.reshape(len(log), -1)[rows, :_MOST_COLUMNS].T.astype(float):
            if field.categorical:
                flags += list(one_hot(values).T)
            elif (known := values[~np.isnan(values)]).size and np.ptp(known):
                numbers.append(np.where(np.isnan(values), np.median(known), values))
    if any(map(_counts_steps, numbers)):
        return "a feature counts steps, and starts again"
    if 2 * sum(map(_moves_smoothly, numbers)) > len(numbers):
        return "most features move smoothly from row to row"
    features, actions = [*numbers, *flags][:_MOST_COLUMNS], log.action[rows].reshape(len(rows), -1)
    if features and _steers(actions, np.column_stack(features)):
        return "a row's action tells what the row below holds"
    return None


def _counts_steps(values: np.ndarray) -> bool:
    goes_on = np.diff(values) == 1
    starts = values[1:][~goes_on]
    return bool(goes_on.mean() > 0.6 and len(starts) >= 3 and (starts == values.min()).all())


def _moves_smoothly(values: np.ndarray) -> bool:
    """A column by which the table is sorted is smooth too, but it moves only one way."""
    near, far = np.diff(values), values[_FAR:] - values[:-_FAR]
    goes_both_ways = min(np.mean(near > 0), np.mean(near < 0)) > 0.15
    return bool(goes_both_ways and 4 * np.mean(near**2) < np.mean(far**2))


def _steers(actions: np.ndarray, features: np.ndarray) -> bool:
    """Whether `actions` [N, D] explain one of the next `features` [N, F], beyond the present."""
    from scipy.special import fdtrc  # Here, since every run on a table imports this file.

    taken = np.column_stack([actions[:, :_MOST_COLUMNS], one_hot(actions[:, 0])])
    now, following = features[_FAR:-1], features[_FAR + 1 :]
    present = span(now)
    with_it, with_another = span(now, taken[_FAR:-1]), span(now, taken[: -_FAR - 1])
    added, spare = with_it.shape[1] - present.shape[1], len(now) - with_it.shape[1]
    if added < 1 or spare < 1:
        return False
    before, after, otherwise = (
        np.sum(residual(following, basis) ** 2, 0) for basis in (present, with_it, with_another)
    )
    # The present may tell all, as of a row's number, and then only rounding is left.
    rounding = 1e-9 * len(now) * following.var(0) + 1e-12 * np.sum(following**2, 0) + 1e-30
    gain = (before - after).clip(min=0)
    chance = fdtrc(added, spare, gain / added / ((after + rounding) / spare))
    is_plain = gain > np.maximum(_LEAST_SHARE * before, 4 * (before - otherwise))
    return bool((is_plain & (chance < _DOUBT)).any())
