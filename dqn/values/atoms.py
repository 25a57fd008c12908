"""A distribution of returns."""

from typing import NamedTuple

import torch
from torch import Tensor


class Atoms(NamedTuple):
    """A distribution of returns: K possible returns, each with a probability.

    A plain number is one atom, so values `y` [B] become `Atoms(y.unsqueeze(1))`.

    Attributes:
        values: The returns, [..., K].
        weights: Their probabilities [..., K], which sum to 1, or None if all are the same.
    """

    values: Tensor
    weights: Tensor | None = None

    def mean(self) -> Tensor:
        """The expected return, [...]."""
        if self.weights is None:
            # On a small batch, a reduction costs several times as much as a view.
            return self.values.squeeze(-1) if self.values.shape[-1] == 1 else self.values.mean(-1)
        return (self.values * self.weights).sum(-1)

    def detach(self) -> "Atoms":
        """The same returns, through which no gradient flows."""
        return Atoms(self.values.detach(), None if self.weights is None else self.weights.detach())

    def probabilities(self) -> Tensor:
        """The weights [..., K], filled in where they are None."""
        if self.weights is None:
            return torch.full_like(self.values, 1 / self.values.shape[-1])
        return self.weights

    def backed_up(self, reward: Tensor, discount: Tensor) -> "Atoms":
        """reward + discount · atoms, for `reward` and `discount` of shape [B]."""
        values = torch.addcmul(reward.unsqueeze(1), discount.unsqueeze(1), self.values)
        return Atoms(values, self.weights)
