"""Finds, by their values, features that were not yet known when the action was chosen.

A true feature may predict the reward and the action very well. So each test looks for an exact
relation that such a feature does not have, or for the order in which things happened.
"""

import itertools
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from dqn.data.checks import relations
from dqn.data.checks.propensities import is_propensity
from dqn.data.checks.relations import (
    follows_from,
    is_function,
    is_linear,
    is_small,
    residual,
    span,
    varies,
)
from dqn.data.checks.step_sample import StepSample, outcome_of
from dqn.data.log import Log
from dqn.data.names import plain

PROPENSITY = "it is the chance that the logging policy gave the row's action"
_PLAIN_GAIN = 1.2  # 70% of the variance
_AFTER = {"after", "new", "post"}
_NEXT_VALUE = "it is {} after the action, as the episode's next row shows"


def leaks(log: Log, judged: Sequence[bool]) -> dict[int, str]:
    """Why each of a table's features leaks, by its place in `log.spaces.columns`.

    Args:
        log: Read from a table. Of a large one, a fixed random sample of steps is looked at.
        judged: For each feature, whether it may be found at fault.
    """
    steps, found = StepSample(log), dict[int, str]()
    for at in np.flatnonzero(judged).tolist():
        if np.ptp(steps.now[at]) and (reason := _alone(steps, at)):
            found[at] = reason
    for at, other, reason in (*_next_values(steps), *_moved_by_the_action(steps)):
        if judged[at] and other not in found:
            found.setdefault(at, reason.format(repr(steps.columns[other].name)))
    return dict(sorted(found.items()))


def _is_total(steps: StepSample, at: int) -> bool:
    if not (steps.follows.any() and (steps.now[at][steps.follows] == steps.before[at]).all()):
        return False
    if is_linear(steps.now[at], steps.of_reward):  # a fee that every step pays
        return False
    episodes = steps.episodes
    # Where the log stops early, the column may count rewards that are not in it.
    ended = episodes.terminated if episodes.terminated.sum() > relations.EVIDENCE else slice(None)
    first = episodes.first[at][ended]
    return any(
        (varies(first, 2) and is_small(first - total[ended], first))
        or is_linear(first, span(total[ended]))
        for total in episodes.returns
    )


def _is_still_to_come(steps: StepSample, at: int) -> bool:
    """G = r + γ·G' on every step, and nothing is left at the end."""
    now, rest = steps.now[at][steps.follows], steps.before[at] - steps.last_reward
    if not now.any() or not 0 < (discount := now @ rest / (now @ now)) < 1.001:
        return False
    if not (is_small(rest - discount * now, steps.now[at]) and varies(steps.now[at])):
        return False
    episodes = steps.episodes
    left = np.abs(episodes.last[at] - episodes.last_reward)
    left_after = np.abs(episodes.after[at] - episodes.after_reward)
    left = np.minimum(left, left_after)
    left = left[episodes.terminated] if episodes.terminated.any() else left
    # What starts the same in every episode, as a budget does, is known in advance.
    return is_small(left, steps.now[at]) and varies(episodes.first[at], 2)


def _is_the_reward(steps: StepSample, at: int) -> bool:
    values = steps.now[at]
    if not (_is_linear_in_reward(steps, at) or _are_one(values, steps.reward)):
        return False
    if steps.follows_from_the_past(at) or _is_settled(steps, at, steps.reward):
        return False
    if steps.follows.sum() < 30:
        return True
    # Where the state alone sets the reward, it was the last step that led to this value.
    now, before = values[steps.follows], steps.before[at]
    last, this = map(relations.one_hot, (steps.last_action, steps.action[steps.follows]))
    persists = residual(now, span(before, last)).var() < 0.7 * now.var()
    led_to = _leads(_gain(now, before, last), _gain(before, now, this), len(now), last.shape[1])
    return not (persists and led_to)


def _is_linear_in_reward(steps: StepSample, at: int) -> bool:
    values = steps.now[at]
    if steps.columns[at].categories or not is_linear(values, steps.of_reward):
        return False
    # What is left must be rounding, and not a small cost of the action.
    error = residual(values, steps.of_reward).std()
    rest = residual(values, span(steps.reward, relations.one_hot(steps.action))).std()
    return bool(error <= 3 * rest + 3e-7 * np.abs(values).max())


def _is_the_action(steps: StepSample, at: int) -> bool:
    values = steps.now[at]
    # With no other feature, this is what the logging policy went by.
    if len(steps.columns) == 1 or not (is_function(values, steps.action) and varies(values)):
        return False
    return not (steps.follows_from_the_past(at) or _is_settled(steps, at, steps.action))


def _is_the_ending(steps: StepSample, at: int) -> bool:
    values = steps.now[at]
    if not any(_are_one(values, ending.astype(float)) for ending in steps.endings):
        return False
    # A flag for the last step may follow from a countdown.
    foreseen = any(is_function(values, other) for other in np.delete(steps.now, at, 0))
    return not (foreseen or steps.follows_from_the_past(at))


def _is_a_propensity(steps: StepSample, at: int) -> bool:
    if steps.columns[at].categories:
        return False
    found = is_propensity(steps.now[at], steps.action, lambda: steps.others(at))
    return found and not steps.follows_from_the_past(at)


def _includes_the_outcome(steps: StepSample, at: int) -> bool:
    """As a running total does that has been brought up to date."""
    if steps.columns[at].categories or not steps.follows.any():
        return False
    change = steps.now[at][steps.follows] - steps.before[at]
    return is_linear(change, steps.of_outcome) and not steps.follows_from_the_past(at)


_TESTS: dict[str, Callable[[StepSample, int], bool]] = {
    "it is the total reward of the row's episode": _is_total,
    "it is the return, the sum of the rewards from its row on": _is_still_to_come,
    "it is the row's reward in another form": _is_the_reward,
    PROPENSITY: _is_a_propensity,
    "it follows from the row's action, and so gives that away": _is_the_action,
    "it tells whether the episode ends on its row": _is_the_ending,
    "it changes by just what its own row's action and reward add": _includes_the_outcome,
}


def _alone(steps: StepSample, at: int) -> str | None:
    return next((reason for reason, test in _TESTS.items() if test(steps, at)), None)


def _is_settled(steps: StepSample, at: int, outcome: np.ndarray) -> bool:
    """Whether the feature follows from one that is no form of `outcome`, as a flag from a level."""
    values = steps.now[at]
    return any(
        follows_from(values, other)
        and not follows_from(other, outcome)
        and not _is_amount_of(values, other)
        for other in np.delete(steps.now, at, 0)
    )


def _is_amount_of(event: np.ndarray, amount: np.ndarray) -> bool:
    """Whether `amount` is 0 just where nothing happened, as the size of a sale is."""
    nothing = amount == 0
    return amount.min() == 0 and np.array_equal(nothing, event == event[nothing][0])


def _are_one(values: np.ndarray, other: np.ndarray) -> bool:
    """Whether two columns are the same but for the names of their values."""
    return is_function(values, other) and is_function(other, values) and varies(values)


def _next_values(steps: StepSample) -> Iterator[tuple[int, int, str]]:
    """Features that equal another one in the next row, and hold the outcome of their own.

    `stock_after` beside `stock` and `stock` beside `last_stock` both have the first of these. They
    differ in which step makes the change from one column to the other.
    """
    if not steps.follows.any():
        return
    now = steps.now[:, steps.follows]
    places = {values.tobytes(): at for at, values in enumerate(now)}
    pairs = {at: places.get(values.tobytes()) for at, values in enumerate(steps.before)}
    for at, other in pairs.items():
        if other is None or not varies(now[at] - now[other]):
            continue
        # What the action hardly moves looks the same from either side, so only a name can tell.
        if _is_named_as_later(steps.columns[at].name, steps.columns[other].name):
            yield at, other, _NEXT_VALUE
            continue
        # A timetable was known in advance, and so was what the last row held as a forecast.
        if is_function(steps.now[at], steps.number) or at in pairs.values():
            continue
        later, earlier = now[at], now[other]
        this_step, last_step = (
            is_function(later, earlier, action)
            for action in (steps.action[steps.follows], steps.last_action)
        )
        last = outcome_of(steps.last_action, steps.last_reward)
        gain = _gain(earlier, later, steps.outcome)
        if gain < _PLAIN_GAIN:  # The policy may only have gone by features that tell of the past.
            rest = steps.others(at, other)[steps.follows]
            gain = min(gain, _gain(earlier, later, steps.outcome, rest))
        gains = gain, _gain(later, earlier, last)
        if not last_step and (this_step or _leads(*gains, len(later), last.shape[1])):
            yield at, other, _NEXT_VALUE


def _is_named_as_later(name: str, other: str) -> bool:
    """As `stock_after` is, beside `stock` or `stock_before`."""
    words, others = (set(plain(each).split("_")) for each in (name, other))
    return bool((words - others) & _AFTER) and words - _AFTER == others - {"before", "old", "pre"}


def _moved_by_the_action(steps: StepSample) -> Iterator[tuple[int, int, str]]:
    """Pairs of features whose difference the action sets. The later column is taken to blame."""
    places = [at for at, column in enumerate(steps.columns) if not column.categories]
    _, actions, counts = np.unique(steps.action, return_inverse=True, return_counts=True)
    if len(actions) < len(counts) + relations.EVIDENCE:
        return
    rests = {
        at: steps.now[at] - (np.bincount(actions, steps.now[at]) / counts)[actions] for at in places
    }
    # Equal columns have equal projections, so after sorting only neighbours need comparing.
    direction = np.random.default_rng(0).normal(size=len(actions))
    places.sort(key=lambda at: rests[at] @ direction)
    for other, at in map(sorted, itertools.pairwise(places)):
        difference = steps.now[at] - steps.now[other]
        if (
            is_small(rests[at] - rests[other], difference)
            and not is_small(difference - difference.mean(), steps.now[at] * 1e-3)
            and varies(difference.round(4))
            and not is_small(rests[at], steps.now[at])
            and not (steps.follows_from_the_past(at) and steps.follows_from_the_past(other))
        ):
            yield at, other, "it differs from {} by an amount that the row's action sets"


def _gain(values: np.ndarray, given: np.ndarray, inputs: np.ndarray, *rest: np.ndarray) -> float:
    """What `inputs` explain of `values` beyond `given` and `rest`, as a log of variances."""
    bins = np.searchsorted(np.quantile(given, np.arange(1, 8) / 8), given)
    base = np.column_stack([given, relations.one_hot(bins), *rest])
    floor = 1e-4 * values.var() + 1e-30
    without, with_them = (residual(values, span(*each)).var() for each in ([base], [base, inputs]))
    return float(np.log((without + floor) / (with_them + floor)))


def _leads(gain: float, other: float, rows: int, inputs: int) -> bool:
    """Whether one `_gain` is far beyond both chance and the `other`."""
    return gain > max(2 * other, 0.02) and (rows - inputs - 9) * gain > 3 * inputs + 20
