"""Discrete BCQ (Fujimoto et al., 2019): act only as the data might have."""

import math
from typing import Annotated

import torch
from pydantic import Field, InstanceOf
from torch import Tensor, nn

from dqn.common.checks import checked
from dqn.envs import Spaces
from dqn.networks.heads.base import Head
from dqn.networks.heads.return_scale import ReturnScale
from dqn.values import Atoms

_WIDTH = 128  # of the cloned policy's hidden layer
_NEVER = -1e4  # the logit of an option that a dimension lacks


class BatchConstrained(Head):
    """Wraps any head, and adds a cloned policy π that is trained by cross-entropy.

    An action is ruled out if π gives it less than `threshold` of the likeliest one's probability.
    Outside training mode, which is in acting, in targets and in exported models, its expected
    value is lowered below that of every other. Its atoms, which targets back up, stay as they are.
    The outputs are the head's own, then log π, then that amount. Each dimension of a factored
    action has a π of its own.

    Args:
        head: Gives the values.
        features: How many numbers the torso gives for a state.
        num_actions: How many actions there are.
        threshold: 0 is plain Q-learning, and 1 is plain cloning.
        spaces: The env's, which tell whether the actions are factored.
    """

    @checked
    def __init__(
        self,
        head: Head,
        features: int,
        num_actions: int,
        threshold: Annotated[float, Field(ge=0, le=1)] = 0.3,
        spaces: InstanceOf[Spaces] | None = None,
    ) -> None:
        nn.Module.__init__(self)  # The readout is that of `head`.
        self.head = head
        self.policy = nn.Sequential(
            nn.Linear(features, _WIDTH), nn.ReLU(), nn.Linear(_WIDTH, num_actions)
        )
        self.floor = math.log(threshold) if threshold else -math.inf
        self.existing: Tensor | None
        self.register_buffer("existing", None, persistent=False)
        if spaces and spaces.actions.index_shape:
            self.existing = torch.tensor(spaces.actions.existing)

    def forward(self, features: Tensor) -> Tensor:
        outputs, logits = self.head(features), self.policy(features)
        if self.existing is None:
            return self._constrained(outputs, logits)
        return torch.cat([outputs, logits.unsqueeze(-1)], -1)

    def after_form(self, outputs: Tensor) -> Tensor:
        assert self.existing is not None
        logits = torch.where(self.existing, outputs[..., -1], _NEVER)
        return self._constrained(outputs[..., :-1], logits)

    def _constrained(self, outputs: Tensor, logits: Tensor) -> Tensor:
        log_policy = logits.log_softmax(-1)
        if self.training:
            lowered = torch.zeros_like(log_policy)
        else:
            q = self.head.expected(outputs)
            best, shortfall = (
                q.amax(-1, keepdim=True),
                log_policy.amax(-1, keepdim=True) - log_policy,
            )
            # Where a mask leaves only actions that are ruled out, the likeliest of them wins.
            below_all = q - q.amin(-1, keepdim=True) + (1 + shortfall) * (1 + best.abs())
            lowered = torch.where(shortfall > -self.floor, below_all, 0.0)
        return torch.cat([outputs, torch.stack([log_policy, lowered], -1)], -1)

    def atoms(self, outputs: Tensor) -> Atoms:
        return self.head.atoms(outputs[..., :-2])

    def expected(self, outputs: Tensor) -> Tensor:
        return self.head.expected(outputs[..., :-2]) - outputs[..., -1]

    def loss(self, outputs: Tensor, target: Atoms) -> Tensor:
        return self.head.loss(outputs[..., :-2], target) - outputs[..., -2]

    @property
    def return_scale(self) -> ReturnScale | None:
        return self.head.return_scale

    def update_scale(self, target: Atoms) -> Atoms:
        return self.head.update_scale(target)

    def take_scale_of(self, other: Head) -> None:
        assert isinstance(other, BatchConstrained)
        self.head.take_scale_of(other.head)

    def loss_before_weights(
        self, loss: Tensor, outputs: Tensor, target: Atoms, weights: Tensor
    ) -> Tensor:
        own, log_policy = outputs[..., :-2], outputs[..., -2]
        return self.head.loss_before_weights(loss + log_policy, own, target, weights) - log_policy

    def error(self, outputs: Tensor, target: Atoms) -> Tensor:
        return self.head.error(outputs[..., :-2], target)

    def priority(self, loss: Tensor, error: Tensor) -> Tensor:
        return self.head.priority(loss, error)

    def diagnostics(self, target: Atoms) -> dict[str, Tensor]:
        return self.head.diagnostics(target)

    def warning(self, metrics: dict[str, float]) -> str | None:
        return self.head.warning(metrics)
