"""The large-margin loss of DQfD (Hester et al., 2018)."""

import numpy as np
import torch
from pydantic import InstanceOf
from torch import Tensor

from dqn.common.checks import NonNegative, checked
from dqn.envs import Spaces
from dqn.objectives.loss_term import LossTerm, Prediction
from dqn.replay import Batch
from dqn.values import only_legal, per_row


class Margin(LossTerm):
    """weight · (max_a[Q(s, a) + margin · 1(a ≠ a_E)] − Q(s, a_E)), on demonstrated rows only.

    It is 0 once the demonstrated action a_E leads every other legal one by `margin`. Q is in units
    of the returns' spread. A smooth value cannot lead its neighbours, so in a continuous dimension
    the margin grows with the square of the distance from a_E, and is whole at half the range.

    Args:
        weight: Of the term, beside the TD loss.
        margin: The lead that is asked for.
        spaces: The env's, which tell the continuous dimensions.
    """

    @checked
    def __init__(
        self,
        weight: NonNegative = 1.0,
        margin: NonNegative = 0.8,
        spaces: InstanceOf[Spaces] | None = None,
    ) -> None:
        super().__init__()
        self.weight, self.margin = weight, margin
        self.stride: Tensor | None  # the distance of neighbouring options, [D, 1]
        self.register_buffer("stride", None, persistent=False)
        if spaces and any((actions := spaces.actions).ordered):
            stride = np.where(actions.ordered, 2 / np.maximum(np.array(actions.sizes) - 1, 1), 1)
            self.stride = torch.tensor(stride[:, None]).float()

    def forward(self, batch: Batch, prediction: Prediction) -> Tensor:
        q, action = prediction.scaled_q, batch.action.unsqueeze(-1)
        taken = q.gather(-1, action)
        margin: Tensor | float = self.margin
        if self.stride is not None:
            distance = (torch.arange(q.shape[-1], device=q.device) - action) * self.stride
            margin = self.margin * distance.square().clamp(max=1)
        raised = only_legal(q + margin, batch.mask).scatter(-1, action, taken)
        loss = per_row(raised.amax(-1) - taken.squeeze(-1)) * self.weight
        return loss if batch.demonstrated is None else loss * batch.demonstrated
