"""Heads that learn quantiles of the return: QR-DQN and IQN (Dabney et al., 2018a and 2018b)."""

from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional

from dqn.common.checks import NonNegative, checked
from dqn.networks.heads.base import Head
from dqn.networks.heads.readout import MakeReadout
from dqn.values import Atoms

# The loss holds a number for every pair of quantiles.
Quantiles = Annotated[int, Field(ge=1, le=1024)]


def midpoints(count: int) -> Tensor:
    """The middles of `count` equal slices of [0, 1]."""
    return (torch.arange(count) + 0.5) / count


def quantile_loss(quantiles: Tensor, taus: Tensor, target: Atoms, kappa: float) -> Tensor:
    """Σ_i E_z |τ_i − 1{z < θ_i}| · Huber_κ(z − θ_i) / κ, per row; |z − θ_i| where κ is 0.

    `quantiles` θ is [B, N], `taus` is [N] or [B, N], and z is drawn from `target` [B, M].
    """
    own, wanted = torch.broadcast_tensors(quantiles.unsqueeze(2), target.values.unsqueeze(1))
    taus = taus.unsqueeze(-1)
    weights = torch.where(wanted < own, 1 - taus, taus).mul_(target.probabilities().unsqueeze(1))
    distances = functional.smooth_l1_loss(own, wanted, reduction="none", beta=kappa)
    return (weights * distances).sum((1, 2))


class QuantileHead(Head):
    """The outputs are evenly spaced quantiles. Errors below `kappa` count as squares.

    Quantiles alone miss an outcome that is rarer than their spacing, and creep towards a rare one.
    `mean_weight` adds the squared error of their mean, so that Q is the expected return.
    """

    @checked
    def __init__(
        self,
        features: int,
        readout: MakeReadout,
        quantiles: Quantiles = 32,
        kappa: NonNegative = 0.0,
        mean_weight: NonNegative = 0.0,
        scale_values: bool = False,
    ) -> None:
        super().__init__(features, readout, quantiles, scale_values)
        self.kappa, self.mean_weight = kappa, mean_weight
        self.taus = nn.Buffer(midpoints(quantiles), persistent=False)

    def atoms(self, outputs: Tensor) -> Atoms:
        return Atoms(outputs)

    def loss(self, outputs: Tensor, target: Atoms) -> Tensor:
        loss = quantile_loss(outputs, self.taus, target, self.kappa)
        if not self.mean_weight:
            return loss
        error = outputs.mean(-1) - target.mean()
        return torch.addcmul(loss, error, error, value=self.mean_weight * len(self.taus) / 2)


class ImplicitHead(Head):
    """A quantile function, asked at `samples` random τ per state.

    The outputs hold the quantiles, then their τ. Without `noisy` there are `eval_samples` evenly
    spaced τ, so that a trained policy always gives the same answer. `kappa` and `mean_weight` are
    as in `QuantileHead`. `in_team`, all rows get the same τ, since agents' quantiles are averaged.
    """

    @checked
    def __init__(
        self,
        features: int,
        readout: MakeReadout,
        samples: Quantiles = 8,
        cosines: Quantiles = 64,
        kappa: NonNegative = 0.0,
        eval_samples: Quantiles | None = None,
        mean_weight: NonNegative = 0.0,
        scale_values: bool = False,
        in_team: bool = False,
    ) -> None:
        super().__init__(features, readout, 1, scale_values)
        self.in_team = in_team
        self.samples, self.kappa, self.noisy = samples, kappa, True
        self.mean_weight = mean_weight if samples > 1 else 0.0
        self.embedding = nn.Linear(cosines, features)
        self.frequencies = nn.Buffer(torch.pi * torch.arange(cosines), persistent=False)
        self.even_taus = nn.Buffer(midpoints(eval_samples or samples)[None], persistent=False)

    def forward(self, features: Tensor) -> Tensor:
        taus: Tensor = self.even_taus
        if self.noisy:
            rows = 1 if self.in_team else features.shape[0]
            taus = torch.rand(rows, self.samples, device=features.device)
        gates = self.embedding((taus.unsqueeze(2) * self.frequencies).cos()).relu()
        quantiles = self.readout(features.unsqueeze(1) * gates, lambda z: z.mean(-1))
        return torch.cat([quantiles, taus.unsqueeze(1).expand_as(quantiles)], -1)

    def atoms(self, outputs: Tensor) -> Atoms:
        return Atoms(outputs[..., : outputs.shape[-1] // 2])

    def loss(self, outputs: Tensor, target: Atoms) -> Tensor:
        quantiles, taus = outputs.chunk(2, -1)
        loss = quantile_loss(quantiles, taus.detach(), target, self.kappa)
        if not self.mean_weight:
            return loss
        # The square of one sample's error would also punish the spread of the quantiles.
        first, second = (half.mean(-1) - target.mean() for half in quantiles.chunk(2, -1))
        return torch.addcmul(loss, first, second, value=self.mean_weight * self.samples / 2)
