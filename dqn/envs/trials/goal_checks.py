"""Holds an env's `compute_reward` against real steps, since hindsight is only as good as it is."""

import itertools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from dqn.common.errors import UserError
from dqn.envs.backend import Step

_GOALS = 12  # of each kind, which are all paired with each other
_LEAST_STEPS = 30


class GoalSteps(NamedTuple):
    """N real steps: the goal that each achieved, the one that it aimed for, and its reward."""

    achieved: np.ndarray
    desired: np.ndarray
    reward: np.ndarray

    @classmethod
    def of(cls, ticks: Sequence[Step], achieved: int, desired: int) -> "GoalSteps":
        """From consecutive ticks, in which the goals are the fields at these positions."""
        parts = [
            (after.obs[achieved][moved], before.obs[desired][moved], after.reward[moved])
            for before, after in itertools.pairwise(ticks)
            for moved in [~after.first]
        ]
        return cls.joined(parts)

    @property
    def have_several_goals(self) -> bool:
        return bool((self.desired != self.desired[:1]).any())

    @classmethod
    def joined(cls, parts: Sequence[Sequence[np.ndarray]]) -> "GoalSteps":
        return cls(*map(np.concatenate, zip(*parts, strict=True)))


def require_both_goals(
    reward: Callable[[np.ndarray, np.ndarray], np.ndarray], steps: GoalSteps
) -> None:
    """Refuse a `reward` that does not change with each of its two arguments."""
    goals = np.concatenate([_varied(steps.achieved), _varied(steps.desired)])
    count = len(goals)
    if len(np.unique(goals, axis=0)) < 3:
        return
    table = reward(goals.repeat(count, 0), np.concatenate([goals] * count)).reshape(count, count)
    names = "achieved_goal", "desired_goal"
    ignored = [name for axis, name in enumerate(names) if not np.ptp(table, axis).any()]
    if ignored:
        raise UserError(
            f"compute_reward gives the same reward whatever {' and '.join(ignored)} it is given, "
            "so hindsight could learn nothing. It must judge its two arguments, as the agent sees "
            "them, and neither the env's own state nor info. A wrapper that changes the goals "
            "needs a compute_reward of its own."
        )


def require_real_rewards(computed: np.ndarray, steps: GoalSteps) -> None:
    """Refuse `computed` [N] if the real rewards follow from it, but on another scale.

    They may differ from it by a cost that has nothing to do with the goal, and so by anything else.
    """
    real, spread = steps.reward.astype(float), np.ptp(computed)
    if len(real) < _LEAST_STEPS or spread <= 1e-4 * np.abs(computed).max():
        return
    centred = computed - computed.mean(dtype=float)
    slope = centred @ real / (centred @ centred)
    follows = np.ptp(real - slope * computed) <= 1e-3 * abs(slope) * spread
    # On the way to just one goal, a cost can happen to grow in step with the distance.
    if not np.ptp(real) or (follows and steps.have_several_goals and abs(slope - 1) > 0.01):
        low, high = computed.argmin(), computed.argmax()
        raise UserError(
            f"compute_reward gives {computed[low]:.4g} and {computed[high]:.4g} for steps that "
            f"really paid {real[low]:.4g} and {real[high]:.4g}. It must give the rewards of "
            "step(), for the goals as the agent sees them. A wrapper that changes the goals or the "
            "rewards needs a compute_reward of its own."
        )


def _varied(goals: np.ndarray) -> np.ndarray:
    distinct = np.unique(goals, axis=0)
    return distinct[np.unique(np.linspace(0, len(distinct) - 1, _GOALS).astype(int))]
