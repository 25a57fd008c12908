"""The n-step return, less the luck of whether an episode happened to end."""

from collections.abc import Mapping

import torch

from dqn.acting import Need
from dqn.replay import Batch
from dqn.replay.logged import SURPRISE
from dqn.returns.base import NStep
from dqn.targets import Estimates, TargetRule
from dqn.values import Atoms


class SmoothEndings(NStep):
    """y = the n-step return + γ · (ended − p) · V(s), where p is the chance that the step ends it.

    An ending costs the whole future. Where endings are luck, that is most of a target's noise. The
    further term is 0 on average, and makes every step pay its chance of that cost. A log gets
    its p from `with_ending_chances`. Without one, this is the n-step return.

    Args:
        gamma: The discount.
    """

    needs: Mapping[Need, str] = {
        Need.LOG_ALONE: "the chances of endings are fitted to a log, before training starts"
    }

    def __init__(self, gamma: float) -> None:
        self.gamma = gamma

    def __call__(self, batch: Batch, rule: TargetRule, estimates: Estimates) -> Atoms:
        if SURPRISE not in batch.extras:
            return super().__call__(batch, rule, estimates)
        estimates = estimates.remembering()
        # After an ending there is no next state, so the present one stands in for it.
        staying = batch._replace(
            reward=torch.zeros_like(batch.reward),
            discount=self.gamma * batch.extras[SURPRISE],
            next_obs=batch.obs,
            next_action=batch.action,
            next_mask=batch.mask,
        )
        target, bonus = rule.target_and_reward(staying, estimates)
        luck = target.mean() - bonus
        return super().__call__(batch._replace(reward=batch.reward + luck), rule, estimates)
