"""Deep Q-learning: gradient descent on replayed transitions."""

import torch
from torch import Tensor, nn

from dqn.exploration import Exploration
from dqn.learners.descent import Descent
from dqn.learners.gradient import Augmentation, GradientLearner, Terms
from dqn.learners.recurrence import Recurrence, unrolled
from dqn.learners.replaying import ReplayLearner
from dqn.learners.return_range import BoundTargets
from dqn.networks import Population
from dqn.replay import Batch, Cadence, Reader, Sampler
from dqn.replay.ring import MakeRing
from dqn.schedules import Clock
from dqn.target_sync import TargetSync
from dqn.targets import TargetRule


class DeepLearner(GradientLearner, ReplayLearner):
    """DQN and its descendants.

    Args:
        network: One network for each seed.
        encoder: From raw observations to the network's inputs.
        exploration: Chooses the actions.
        target: The target rule.
        target_sync: How the target network follows, if the rule has one.
        replay: Chooses the rows of each batch.
        make_ring: Makes the store of experience from its capacity.
        cadence: The batch size, and how often there is an update.
        num_envs: For each seed.
        descent: The optimizer.
        device: Where to train.
        augmentation: Changes the inputs of each batch.
        losses: Further terms of the loss, by name.
        reader: Makes a batch from the rows drawn, if that is more than their n-step transitions.
        recurrence: Carries the state of a network with a memory. The reader then gives sequences.
        bound_targets: Keeps targets within what the rewards seen could add up to.
    """

    def __init__(
        self,
        network: Population,
        encoder: nn.Module,
        exploration: Exploration,
        target: TargetRule,
        target_sync: TargetSync,
        replay: Sampler,
        make_ring: MakeRing,
        cadence: Cadence,
        num_envs: int,
        descent: Descent,
        device: torch.device,
        augmentation: Augmentation | None = None,
        losses: Terms | None = None,
        reader: Reader | None = None,
        recurrence: Recurrence | None = None,
        bound_targets: BoundTargets = "auto",
    ) -> None:
        sync = target_sync if getattr(target, "uses_target_network", True) else None
        super().__init__(
            network,
            encoder,
            exploration,
            target,
            sync,
            replay,
            make_ring,
            cadence,
            num_envs,
            device,
            reader,
        )
        self.set_up_descent(descent, augmentation, losses, bound_targets)
        self.recurrence = recurrence
        self.register("recurrence", recurrence)
        if recurrence is not None and sync is not None:
            self.target_network.network.is_target = True

    def encoded(self, batch: Batch) -> Batch:
        if self.recurrence is None:
            return super().encoded(batch)
        target = None if self.sync is None else self.target_network
        return unrolled(batch, self.encoder, self.augmentation, self.network, target)

    def prepare(self, clock: Clock) -> int:
        self.descent.advance(clock)
        return super().prepare(clock)

    @torch.no_grad()
    def learn(self, batch: Batch, weights: Tensor | None) -> Tensor:
        """One update. A subclass may make another target, and end in `self.fit` as this does.

        Args:
            batch: B transitions.
            weights: The weight of each row's loss [B], or None if all are 1.

        Returns:
            Each row's new priority in replay, [B].
        """
        batch = self.augmented(batch)
        reward = self.objective.reward(batch)
        target = self.rule(batch._replace(reward=reward), self.estimates)
        return self.fit(batch, self.return_range.follow(reward, batch.discount, target), weights)
