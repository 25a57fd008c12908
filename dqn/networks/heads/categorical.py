"""C51 (Bellemare et al., 2017): a probability for each of a fixed row of returns."""

from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor, nn

from dqn.common.checks import checked
from dqn.networks.heads.base import BoundedHead, Edge
from dqn.networks.heads.readout import MakeReadout
from dqn.values import Atoms

_HIGHEST_PRIORITY = 100.0
_TOLERATED_CUT = 0.05


def project(target: Atoms, low: float, high: float, count: int) -> Tensor:
    """`target` [B, M] as probabilities [B, count] of evenly spaced returns from `low` to `high`.

    Each atom is shared between its two neighbours, so that the mean stays what it was.
    """
    position = ((target.values - low) * ((count - 1) / (high - low))).clamp_(0, count - 1)
    # Clamped again as an integer: the top atom has no upper neighbour, and NaN is no index.
    below = position.long().clamp_(0, count - 2)
    weights = target.probabilities()
    upper_share = position.sub_(below).mul_(weights)
    projected = weights.new_zeros(len(weights), count)
    projected.scatter_add_(1, below, weights - upper_share)
    return projected.scatter_add_(1, below + 1, upper_share)


class CategoricalHead(BoundedHead):
    """The outputs are logits, and the loss is their cross-entropy with the projected target."""

    @checked
    def __init__(
        self,
        features: int,
        readout: MakeReadout,
        low: Edge,
        high: Edge,
        atoms: Annotated[int, Field(ge=2, le=4096)] = 51,
    ) -> None:
        super().__init__(features, readout, low, high, atoms)
        self.support = nn.Buffer(torch.linspace(self.low, self.high, atoms), persistent=False)

    def atoms(self, outputs: Tensor) -> Atoms:
        return Atoms(self.support.expand_as(outputs), outputs.softmax(-1))

    def loss(self, outputs: Tensor, target: Atoms) -> Tensor:
        projected = project(target, self.low, self.high, len(self.support))
        return -(projected * outputs.log_softmax(-1)).sum(-1)

    def priority(self, loss: Tensor, error: Tensor) -> Tensor:
        return loss.clamp(0, _HIGHEST_PRIORITY)

    def diagnostics(self, target: Atoms) -> dict[str, Tensor]:
        # Returns that outgrow the support pile up on its edge, from where a target's mean need not
        # leave the range at all. An untrained head spreads its mass evenly, which proves nothing.
        rounding = 1e-5 * max(abs(self.low), abs(self.high))
        outside = (target.values - target.values.clamp(self.low, self.high)).abs_() > rounding
        piled = (target.probabilities() - 1 / len(self.support)).clamp_(min=0)
        return super().diagnostics(target) | {"cut_off": (piled * outside).sum(-1)}

    def warning(self, metrics: dict[str, float]) -> str | None:
        if metrics["cut_off"] <= _TOLERATED_CUT:
            return super().warning(metrics)
        return self._cut_off(f"{metrics['cut_off']:.0%} of the targets' probability is")
