"""Target rules: the return that Q(s, a) is moved towards.

A rule chooses next actions from expected values and backs up their atoms, so it works with
every head. It runs without gradients and treats each row of the batch on its own.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

from dqn.exploration import Exploration
from dqn.replay.ring import Batch
from dqn.values import ActionValues, Atoms, greedy

ValuesOf = Callable[[Any], ActionValues]


class Estimates(NamedTuple):
    """What a rule may consult."""

    online: ValuesOf
    target: ValuesOf  # the online network again, if the rule asks for no target network
    behaviour: Exploration


class TargetRule:
    uses_target_network = True
    on_policy = False  # learns the behaviour policy's values, so old data misleads it
    shapes_values = False  # converges to something other than an expected return
    two_estimators = False  # a table keeps two of them, in place of a target network

    def __call__(self, batch: Batch, estimates: Estimates) -> Atoms:
        return self.bootstrap(batch, estimates).backed_up(batch.reward, batch.discount)

    def bootstrap(self, batch: Batch, estimates: Estimates) -> Atoms:
        """B(s'), the return from `batch.next_obs` onward."""
        raise NotImplementedError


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
        return values.mixture(estimates.behaviour.probabilities(values.q, batch.next_mask))
