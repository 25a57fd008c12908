"""The Munchausen target rule (Vieillard et al., 2020)."""

from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor

from dqn.common.checks import Fraction, checked
from dqn.networks.heads.return_scale import LEAST_UNIT
from dqn.replay import Batch
from dqn.targets.base import Estimates, TargetRule
from dqn.values import ActionValues, Atoms, at, only_legal, per_row


class Munchausen(TargetRule):
    """y = r + α · max(τ log π(a|s), floor) + γ Σ_a' π(a'|s') (Q(s', a'; w⁻) − τ log π(a'|s')).

    π is the softmax of Q(·; w⁻) / τ. With n-step returns only the first action earns the bonus,
    as in the authors' code. Where values are scaled, τ and the floor are in their unit.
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
        values = estimates.target(batch.obs)
        bonus = self.alpha * self._log_policy(values, batch.mask, batch.action)
        reward = batch.reward + bonus * values.unit(bonus)
        return self.bootstrap(batch, estimates).backed_up(reward, batch.discount)

    def bootstrap(self, batch: Batch, estimates: Estimates) -> Atoms:
        values = estimates.target(batch.next_obs)
        policy = self._logits(values, batch.next_mask).softmax(-1)
        atoms = values.atoms()
        if atoms.weights is None:
            # Quantile by quantile, as in M-IQN.
            expected = (policy.unsqueeze(-1) * atoms.values).sum(-2)
            soft = Atoms(expected if expected.ndim == 2 else expected.mean(1))
        else:
            # On a fixed support the actions differ only in their probabilities.
            soft = values.mixture(policy)
        entropy = per_row(torch.special.entr(policy).sum(-1)).unsqueeze(1)
        return Atoms(soft.values + self.tau * entropy * values.unit(entropy), soft.weights)

    def next_offset(self, batch: Batch, estimates: Estimates) -> Tensor:
        # The soft value is Q(s', a') − τ log π(a'|s') for every a'. This cancels the next bonus.
        values = estimates.target(batch.next_obs)
        offset = -self._log_policy(values, batch.next_mask, batch.next_action)
        return offset * values.unit(offset)

    def next_chance(self, batch: Batch, estimates: Estimates) -> Tensor:
        values = estimates.target(batch.next_obs)
        policy = self._logits(values, batch.next_mask).softmax(-1)
        return values.chance_of(batch.next_action, policy)

    def returns(self, q: Tensor, mask: Tensor | None, unit: Tensor) -> Tensor:
        """Values `q` [B, A] that were learnt by this rule, less the bonus that each one holds.

        Later bonuses cancel against the entropy, so these are the returns of the policy π.

        Args:
            q: In the user's units.
            mask: Which actions are legal, [B, A], or None if all are.
            unit: That of τ and the floor, as a scalar.
        """
        unit = unit.clamp(min=LEAST_UNIT)
        behind = (q - only_legal(q, mask).amax(-1, keepdim=True)) / unit
        total = (only_legal(behind, mask) / self.tau).logsumexp(-1, keepdim=True)
        return q - self.alpha * unit * (behind - self.tau * total).clamp(self.floor, 0.0)

    def _log_policy(self, values: ActionValues, mask: Tensor | None, action: Tensor) -> Tensor:
        """max(τ log π(action), floor), [B]."""
        log_policy = self._logits(values, mask).log_softmax(-1)
        return per_row((self.tau * at(log_policy, action)).clamp(min=self.floor))

    def _logits(self, values: ActionValues, mask: Tensor | None) -> Tensor:
        return only_legal(values.in_units(values.q), mask) / self.tau
