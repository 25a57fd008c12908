"""The Munchausen target rule (Vieillard et al., 2020)."""

from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor

from dqn.common.checks import Fraction, checked
from dqn.replay.ring import Batch
from dqn.targets.base import Estimates, TargetRule
from dqn.values import Atoms, only_legal


class Munchausen(TargetRule):
    """y = r + α · max(τ log π(a|s), floor) + γ Σ_a' π(a'|s') (Q(s', a'; w⁻) − τ log π(a'|s')).

    π is the softmax of Q(·; w⁻) / τ. With n-step returns only the first action earns the bonus,
    as in the authors' code.
    """

    shapes_values = True

    @checked
    def __init__(
        self,
        tau: Annotated[float, Field(ge=1e-8)] = 0.03,
        alpha: Fraction = 0.9,
        floor: Annotated[float, Field(le=0)] = -1.0,
    ) -> None:
        self.tau, self.alpha, self.floor = tau, alpha, floor

    def __call__(self, batch: Batch, estimates: Estimates) -> Atoms:
        log_policy = self._logits(estimates.target(batch.obs).q, batch.mask).log_softmax(-1)
        taken = log_policy.gather(1, batch.action.unsqueeze(1)).squeeze(1)
        reward = batch.reward + self.alpha * (self.tau * taken).clamp(min=self.floor)
        return self.bootstrap(batch, estimates).backed_up(reward, batch.discount)

    def bootstrap(self, batch: Batch, estimates: Estimates) -> Atoms:
        values = estimates.target(batch.next_obs)
        policy = self._logits(values.q, batch.next_mask).softmax(-1)
        atoms = values.head.atoms(values.outputs)
        if atoms.weights is None:
            # Quantile by quantile, as in M-IQN.
            soft = Atoms((policy.unsqueeze(-1) * atoms.values).sum(1))
        else:
            # On a fixed support the actions differ only in their probabilities.
            soft = values.mixture(policy)
        entropy = torch.special.entr(policy).sum(-1, keepdim=True)
        return Atoms(soft.values + self.tau * entropy, soft.weights)

    def _logits(self, q: Tensor, mask: Tensor | None) -> Tensor:
        return only_legal(q, mask) / self.tau
