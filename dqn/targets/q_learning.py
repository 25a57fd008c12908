"""Rules that back up the best next action."""

from torch import Tensor

from dqn.replay import Batch
from dqn.targets.base import Estimates, TargetRule
from dqn.values import Atoms, greedy


class Network(TargetRule):
    """B = max_a Q(s', a; w⁻)."""

    def bootstrap(self, batch: Batch, estimates: Estimates) -> Atoms:
        values = estimates.target(batch.next_obs)
        return values.atoms_of(greedy(values.q, batch.next_mask))


class Online(Network):
    """B = max_a Q(s', a; w): plain Q-learning, with no second network."""

    uses_target_network = False


class Double(TargetRule):
    """B = Q(s', argmax_a Q(s', a; w); w⁻)."""

    two_estimators = True

    def bootstrap(self, batch: Batch, estimates: Estimates) -> Atoms:
        actions = greedy(estimates.online(batch.next_obs).q, batch.next_mask)
        return estimates.target(batch.next_obs).atoms_of(actions)

    def next_chance(self, batch: Batch, estimates: Estimates) -> Tensor:
        return estimates.online(batch.next_obs).is_best(batch.next_action, batch.next_mask).float()
