"""HL-Gauss (Imani and White, 2018; Farebrother et al., 2024): Q learnt by classification."""

from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor, nn

from dqn.common.checks import Positive, checked
from dqn.common.errors import UserError
from dqn.networks.heads.base import BoundedHead, Edge
from dqn.networks.heads.readout import MakeReadout
from dqn.values import Atoms

# The bins reach this many σ past the range. A Gaussian that was cut off there would have another
# mean, and each backup would add that error again.
_MARGIN = 4


class HLGaussHead(BoundedHead):
    """The outputs are logits of even bins, and Q is the mean of the bins' centres under them.

    The loss is their cross-entropy with the mass that a Gaussian about the target puts in each
    bin. Its standard deviation is `sigma` bin widths.
    """

    @checked
    def __init__(
        self,
        features: int,
        readout: MakeReadout,
        low: Edge = "auto",
        high: Edge = "auto",
        bins: Annotated[int, Field(ge=2, le=4096)] = 51,
        sigma: Positive = 0.75,
    ) -> None:
        super().__init__(features, readout, low, high, bins)
        margin = _MARGIN * sigma
        if bins <= 2 * margin:
            raise UserError(f"with head.sigma={sigma}, head.bins must be above {2 * margin:g}.")
        width = (self.high - self.low) / (bins - 2 * margin)
        edges = self.low + width * (torch.arange(bins + 1) - margin)
        self.deviation = sigma * width
        self.edges = nn.Buffer(edges, persistent=False)
        self.centres = nn.Buffer(edges[:-1] + width / 2, persistent=False)

    def expected(self, outputs: Tensor) -> Tensor:
        return (outputs.softmax(-1) * self.centres).sum(-1)

    def atoms(self, outputs: Tensor) -> Atoms:
        # A value from the margin would widen a growing range, and so raise itself again.
        return Atoms(self.expected(outputs).clamp(self.low, self.high).unsqueeze(-1))

    def loss(self, outputs: Tensor, target: Atoms) -> Tensor:
        mean = target.mean().clamp(self.low, self.high).unsqueeze(-1)
        mass = torch.special.ndtr((self.edges - mean) / self.deviation).diff()
        return -(mass * outputs.log_softmax(-1)).sum(-1) / mass.sum(-1)
