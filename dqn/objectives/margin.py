"""The large-margin loss of DQfD (Hester et al., 2018)."""

from torch import Tensor

from dqn.common.checks import NonNegative, checked
from dqn.objectives.loss_term import LossTerm, Prediction
from dqn.replay import Batch
from dqn.values import only_legal, per_row


class Margin(LossTerm):
    """weight · (max_a[Q(s, a) + margin · 1(a ≠ a_E)] − Q(s, a_E)), on demonstrated rows only.

    It is 0 once the demonstrated action a_E leads every other legal one by `margin`. Q is in units
    of the returns' spread.

    Args:
        weight: Of the term, beside the TD loss.
        margin: The lead that is asked for.
    """

    @checked
    def __init__(self, weight: NonNegative = 1.0, margin: NonNegative = 0.8) -> None:
        super().__init__()
        self.weight, self.margin = weight, margin

    def forward(self, batch: Batch, prediction: Prediction) -> Tensor:
        q, action = prediction.scaled_q, batch.action.unsqueeze(-1)
        taken = q.gather(-1, action)
        raised = only_legal(q + self.margin, batch.mask).scatter(-1, action, taken)
        loss = per_row(raised.amax(-1) - taken.squeeze(-1)) * self.weight
        return loss if batch.demonstrated is None else loss * batch.demonstrated
