"""A sample of a log's steps, with what came before each, to look for leaks in."""

from functools import cached_property

import numpy as np

from dqn.data.checks import relations
from dqn.data.checks.relations import is_function, span
from dqn.data.log import Log

_ROWS, _CELLS, _EPISODES = 10_000, 500_000, 200
_DISCOUNTS = (0.999, 0.995, 0.99, 0.98, 0.97, 0.95, 0.9, 0.8)
_OTHERS = 32


class StepSample:
    """N transitions of a log with F features, of which M follow another in their episode.

    Attributes:
        now: The features when each action was chosen, [F, N].
        follows: Which of the transitions are those M, [N].
        before: The features one step earlier, [F, M].
    """

    def __init__(self, log: Log) -> None:
        self.log, self.columns = log, log.spaces.columns
        size = max(200, min(_ROWS, _CELLS // len(self.columns)))
        rows = _some(len(log), 2 * size)
        rows = rows[~log.last[rows]]
        rows = rows[_some(len(rows), size)]
        self.follows = ~log.first[rows]
        earlier = rows[self.follows] - 1
        self.now, self.before = self.features(rows), self.features(earlier)
        taken = log.action[np.append(rows, earlier)]
        if taken.ndim > 1:  # Each combination that occurs gets a number.
            taken = np.unique(taken, axis=0, return_inverse=True)[1].ravel()
        self.action, self.last_action = np.split(taken, [len(rows)])
        self.reward, self.last_reward = (log.reward[at + 1].astype(float) for at in (rows, earlier))
        self.endings = log.terminal[rows + 1], log.last[rows + 1]
        self.number = rows - log.starts[np.searchsorted(log.starts, rows, "right") - 1]

    def features(self, rows: np.ndarray) -> np.ndarray:
        """[F, rows]. A category has the same number in whichever column it is."""
        stored = (column for frames in self.log.frames for column in frames[rows].T)
        found, numbers = np.zeros((len(self.columns), len(rows))), dict[str, int]()
        for at in sorted(range(len(found)), key=lambda at: bool(self.columns[at].categories)):
            codes = [numbers.setdefault(each, len(numbers)) for each in self.columns[at].categories]
            found[at] = np.take(codes, next(stored)) if codes else next(stored)
            found[at, np.isnan(found[at])] = self.columns[at].fill
        return found

    @cached_property
    def of_reward(self) -> np.ndarray:
        return span(self.reward)

    @cached_property
    def outcome(self) -> np.ndarray:
        """The action and the reward of the M steps, as inputs for least squares."""
        return outcome_of(self.action[self.follows], self.reward[self.follows])

    @cached_property
    def of_outcome(self) -> np.ndarray:
        return span(self.outcome)

    @cached_property
    def episodes(self) -> "EpisodeSample":
        return EpisodeSample(self)

    def follows_from_the_past(self, at: int) -> bool:
        """Whether the feature is fixed for an episode, counts steps, or is set by the last step."""
        now, before = self.now[at][self.follows], self.before[at]
        return len(now) > 0 and (
            bool((now == before).all())
            or is_function(self.now[at], self.number)
            or is_function(now, before, self.last_action)
            or is_function(now, self.last_reward)
            or is_function(now, self.last_reward, self.last_action)
            or is_function(now, *self.before, self.last_action)
        )

    def others(self, *but: int) -> np.ndarray:
        """Some of the other features, as inputs for least squares."""
        places = [other for other in range(min(len(self.columns), _OTHERS)) if other not in but]
        time = np.arange(len(self.number))  # A policy may learn as the log goes on.
        return np.column_stack([time, self.number, *(self._inputs[other] for other in places)])

    @cached_property
    def _inputs(self) -> list[np.ndarray]:
        """A feature with few values has a column for each."""
        return [
            relations.one_hot(values) if column.categories or len(set(values)) <= 16 else values
            for column, values in zip(self.columns[:_OTHERS], self.now, strict=False)
        ]


class EpisodeSample:
    """E whole episodes of a log. One that was cut may have a last row that is no transition."""

    def __init__(self, steps: StepSample) -> None:
        log = steps.log
        chosen = _some(log.episodes, _EPISODES)
        starts = log.starts[chosen]
        ends = np.where(
            chosen + 1 < log.episodes, log.starts.take(chosen + 1, mode="wrap"), len(log)
        )
        rewards = [log.reward[one + 1 : end] for one, end in zip(starts, ends, strict=True)]
        self.first, self.last, self.after = map(steps.features, (starts, ends - 2, ends - 1))
        self.last_reward = log.reward[ends - 1].astype(float)
        self.terminated, returns = log.terminal[ends - 1], log.returns[chosen]
        self.after_reward = returns - [each.sum(dtype=float) for each in rewards]
        whole = [np.append(*pair)[:10_000] for pair in zip(rewards, self.after_reward, strict=True)]
        powers = np.power.outer(_DISCOUNTS, np.arange(max(map(len, whole))))
        self.returns = [returns, *np.transpose([powers[:, : len(each)] @ each for each in whole])]


def _some(count: int, most: int) -> np.ndarray:
    if count <= most:
        return np.arange(count)
    return np.unique(np.random.default_rng(0).integers(count, size=most))


def outcome_of(action: np.ndarray, reward: np.ndarray) -> np.ndarray:
    """Steps' actions and rewards, as inputs for least squares."""
    taken = relations.one_hot(action)
    return np.column_stack([taken, reward, taken * reward[:, None]])
