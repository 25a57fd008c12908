"""A distribution of returns."""

from typing import NamedTuple

import torch
from torch import Tensor

from dqn.common.errors import FaultyPart
from dqn.common.shapes import shown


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
        require_atoms(self, len(reward), "what is backed up")
        values = torch.addcmul(reward.unsqueeze(1), discount.unsqueeze(1), self.values)
        return Atoms(values, self.weights)


def require_atoms(result: object, rows: int, what: str) -> Atoms:
    """`result`, once it is known to be `Atoms` [rows, M]. A message calls it `what`."""
    if not isinstance(result, Atoms):
        given = f"not Atoms but {shown(result)}"
    else:
        # All rows may share their values, or their weights.
        shapes = [part.shape for part in result if part is not None]
        count = shapes[0][-1] if shapes[0] else 0
        if (rows, count) in shapes and set(shapes) <= {(rows, count), (1, count), (count,)}:
            return result
        given = f"Atoms of {' and '.join(shown(part) for part in result if part is not None)}"
    raise FaultyPart(
        f"{what} must be Atoms of shape [batch, atoms], but for {rows} rows it is {given}. Plain "
        "numbers y of shape [batch] become Atoms(y.unsqueeze(1))."
    )
