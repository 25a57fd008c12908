"""What every target rule is given, and must give."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from dqn.acting import Part
from dqn.exploration import Exploration
from dqn.replay import Batch
from dqn.values import ActionValues, Atoms
from dqn.values.atoms import require_atoms

ValuesOf = Callable[[Any], ActionValues]


class Estimates(NamedTuple):
    """What a rule may consult, as in `estimates.target(batch.next_obs).q`.

    Attributes:
        online: From `batch.obs` or `batch.next_obs` to the `ActionValues` of the network that is
            being trained.
        target: The same for the target network, or `online` again if the rule uses none.
        behaviour: The exploration on average, whose `probabilities` say how the agent would act
            now. The chance that a stored action had is `decision.chance`, in `extras`.
    """

    online: ValuesOf
    target: ValuesOf
    behaviour: Exploration

    def remembering(self) -> "Estimates":
        """The same, but a network that is asked again about one object gives its first answer."""
        online = _remembering(self.online)
        target = online if self.target == self.online else _remembering(self.target)
        return self._replace(online=online, target=target)


def _remembering(values_of: ValuesOf) -> ValuesOf:
    answers: dict[int, tuple[Any, ActionValues]] = {}

    def remembered(obs: Any) -> ActionValues:
        if id(obs) not in answers:
            answers[id(obs)] = obs, values_of(obs)  # Holding `obs` keeps its id from being reused.
        return answers[id(obs)][1]

    return remembered


class TargetRule(Part):
    """Says which return the value of each row's action is moved towards.

    A subclass gives `bootstrap`. One that also changes the reward overrides `__call__`. A rule runs
    without gradients, works in the user's units, and must treat each row on its own.

    Attributes:
        uses_target_network: Whether a target network is kept. PQN takes only rules without one.
        on_policy: Whether it learns the exploring policy's values, so that old data misleads it.
        shapes_values: Whether it converges to something other than an expected return.
        two_estimators: Whether a table keeps two estimates, in place of a target network.
    """

    uses_target_network = True
    on_policy = False
    shapes_values = False
    two_estimators = False

    def __call__(self, batch: Batch, estimates: Estimates) -> Atoms:
        """The target [B, M]: `batch.reward + batch.discount · bootstrap(batch, estimates)`."""
        return self.bootstrap(batch, estimates).backed_up(batch.reward, batch.discount)

    @property
    def changes_reward(self) -> bool:
        return type(self).__call__ is not TargetRule.__call__

    def target_and_reward(self, batch: Batch, estimates: Estimates) -> tuple[Atoms, Tensor]:
        """The target [B, M], and its part [B] that is not the next state's value."""
        if not self.changes_reward:
            return self(batch, estimates), batch.reward
        target = self(batch._replace(reward=batch.reward.clone()), estimates)
        require_atoms(target, len(batch.reward), f"the target of {type(self).__name__}")
        ending = batch._replace(
            reward=batch.reward.clone(), discount=torch.zeros_like(batch.reward)
        )
        return target, self(ending, estimates).mean()

    def next_offset(self, batch: Batch, estimates: Estimates) -> Tensor | float:
        """What a λ-return adds [B] to the return of `batch.next_action`, to value its state."""
        return 0.0

    def next_chance(self, batch: Batch, estimates: Estimates) -> Tensor:
        """The chance [B] that the policy which it values takes `batch.next_action`, for Retrace.

        By default that policy is greedy in the target network's values.
        """
        return estimates.target(batch.next_obs).is_best(batch.next_action, batch.next_mask).float()

    def bootstrap(self, batch: Batch, estimates: Estimates) -> Atoms:
        """The return from `batch.next_obs` onward.

        Args:
            batch: B transitions. No action that `batch.next_mask` forbids may count.
            estimates: The networks to ask.

        Returns:
            Any number M of atoms for each row, [B, M], as `ActionValues.atoms_of` and
            `ActionValues.mixture` give them.
        """
        raise NotImplementedError
