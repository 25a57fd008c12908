"""Predicted values against the discounted returns that evaluation really obtains."""

import numpy as np

from dqn.training.evaluation.play import Move


class Calibration:
    """Watches an evaluation, with rewards and endings as the learner sees them.

    Where a time limit cuts a return short after k steps, it is completed with γ^k · Q(last state).
    That hides the share γ^k of a constant error in Q, so the state counts as only 1 − γ^k.
    """

    def __init__(self, members: int, count: int, gamma: float, clip_rewards: bool) -> None:
        self._members, self._gamma, self._clip_rewards = members, gamma, clip_rewards
        self._start(count)

    def _start(self, count: int) -> None:
        self._states, self._predicted, self._obtained, self._hidden = np.zeros((4, count))
        # Σ γ^k over the episode's states so far, k steps back; and that sum where it was cut.
        self._reach, self._cut = np.zeros((2, count))

    def __call__(self, move: Move) -> None:
        if not move.tick:
            self._start(len(move.q))
        value = np.take_along_axis(move.q, move.actions[..., None], -1)
        value = value.reshape(len(value), -1).mean(1)
        self._obtained += self._cut * value
        self._hidden += self._cut
        step, counted = move.result, move.counted
        reward = step.reward.clip(-1, 1) if self._clip_rewards else step.reward
        self._reach += counted
        self._states += counted
        self._predicted += counted * value
        self._obtained += self._reach * reward
        self._reach *= self._gamma * ~(step.terminated | step.life_lost)
        self._cut = self._reach * move.ended
        self._reach *= ~move.ended

    def figures(self) -> dict[str, list[float]]:
        """One value per member; NaN where, with γ = 1, no episode came to its end."""
        states, predicted, obtained, hidden = (
            sums.reshape(self._members, -1).sum(1)
            for sums in (self._states, self._predicted, self._obtained, self._hidden)
        )
        bias = (predicted - obtained) / np.where(states > hidden, states - hidden, np.nan)
        return {
            "value/predicted": (predicted / states).tolist(),
            "value/obtained": (predicted / states - bias).tolist(),
            "value/overestimation": bias.tolist(),
        }
