"""Rules that back up the exploring policy's next action."""

from dqn.replay import Batch
from dqn.targets.base import Estimates, TargetRule
from dqn.values import Atoms


class Sarsa(TargetRule):
    """B = Q(s', a'; w), for the action a' that was really taken."""

    uses_target_network = False
    on_policy = True

    def bootstrap(self, batch: Batch, estimates: Estimates) -> Atoms:
        return estimates.online(batch.next_obs).atoms_of(batch.next_action)


class ExpectedSarsa(TargetRule):
    """B = Σ_a π(a|s') Q(s', a; w), for the behaviour policy π."""

    uses_target_network = False
    on_policy = True

    def bootstrap(self, batch: Batch, estimates: Estimates) -> Atoms:
        values = estimates.online(batch.next_obs)
        behaviour = estimates.behaviour
        return values.mixture(behaviour.probabilities(behaviour.read(values), batch.next_mask))
