"""A distribution of returns."""

from typing import NamedTuple

import torch
from torch import Tensor


class Atoms(NamedTuple):
    """A distribution of returns along the last axis. A scalar is one atom."""

    values: Tensor  # [..., K]
    weights: Tensor | None = None  # [..., K], summing to 1; None where all weigh the same

    def mean(self) -> Tensor:
        if self.weights is None:
            # On a small batch, a reduction costs several times as much as a view.
            return self.values.squeeze(-1) if self.values.shape[-1] == 1 else self.values.mean(-1)
        return (self.values * self.weights).sum(-1)

    def probabilities(self) -> Tensor:
        if self.weights is None:
            return torch.full_like(self.values, 1 / self.values.shape[-1])
        return self.weights

    def backed_up(self, reward: Tensor, discount: Tensor) -> "Atoms":
        """reward + discount · atoms, for `reward` and `discount` of shape [B]."""
        values = torch.addcmul(reward.unsqueeze(1), discount.unsqueeze(1), self.values)
        return Atoms(values, self.weights)
