"""Rules that back up the exploring policy's next action."""

from collections.abc import Mapping

import torch
from torch import Tensor

from dqn.acting import Need
from dqn.replay import Batch
from dqn.targets.base import Estimates, TargetRule
from dqn.values import Atoms


class Sarsa(TargetRule):
    """B = Q(s', a'; w), for the action a' that was really taken."""

    needs: Mapping[Need, str] = {
        Need.REAL_GOALS: "the next action was chosen for the real goal, and for no other"
    }
    uses_target_network = False
    on_policy = True

    def bootstrap(self, batch: Batch, estimates: Estimates) -> Atoms:
        return estimates.online(batch.next_obs).atoms_of(batch.next_action)

    def next_chance(self, batch: Batch, estimates: Estimates) -> Tensor:
        return torch.ones_like(batch.reward)  # It values whichever policy acted.


class ExpectedSarsa(TargetRule):
    """B = Σ_a π(a|s') Q(s', a; w), for the behaviour policy π."""

    uses_target_network = False
    on_policy = True

    def bootstrap(self, batch: Batch, estimates: Estimates) -> Atoms:
        values = estimates.online(batch.next_obs)
        return values.mixture(estimates.behaviour.policy(values, batch.next_mask))

    def next_chance(self, batch: Batch, estimates: Estimates) -> Tensor:
        values = estimates.online(batch.next_obs)
        policy = estimates.behaviour.policy(values, batch.next_mask)
        return values.chance_of(batch.next_action, policy)
