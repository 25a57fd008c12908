"""Deep Q-learning: gradient descent on replayed transitions."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from dqn.exploration import Exploration
from dqn.learners.descent import Descent
from dqn.learners.replaying import ReplayLearner
from dqn.networks import Population
from dqn.networks.encoder import Inputs
from dqn.replay import Batch, Cadence, Sampler
from dqn.replay.ring import MakeRing
from dqn.schedules import Clock
from dqn.target_sync import TargetSync
from dqn.targets import TargetRule


class DeepLearner(ReplayLearner):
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
        augmentation: Callable[[Inputs], Inputs] | None = None,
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
        )
        self.descent, self.augmentation = descent, augmentation
        self.adopt("augmentation", augmentation)
        descent.attach(self.network, self.averages)
        self._components.append(descent.optimizer)
        self.update_fits_a_graph = descent.fits_a_graph

    def prepare(self, clock: Clock) -> int:
        self.descent.advance(clock)
        return super().prepare(clock)

    @torch.no_grad()
    def learn(self, batch: Batch, weights: Tensor | None) -> Tensor:
        if (augment := self.augmentation) is not None:
            batch = batch._replace(obs=augment(batch.obs), next_obs=augment(batch.next_obs))
        return self.descent.step(batch.obs, batch.action, self.rule(batch, self.estimates), weights)

    def schedules(self) -> dict[str, float]:
        return super().schedules() | {"lr": self.descent.lr}

    def parts(self) -> dict[str, Any]:
        return super().parts() | {"optimizer": self.descent}
