"""Conservative Q-learning (Kumar et al., 2020)."""

from torch import Tensor

from dqn.common.checks import NonNegative, Positive, checked
from dqn.objectives.loss_term import LossTerm, Prediction
from dqn.replay import Batch
from dqn.values import only_legal


class Conservative(LossTerm):
    """weight · (τ · logsumexp_a(Q(s, a) / τ) − Q(s, a_data)), over the legal actions.

    It lowers the actions that look best and raises the one that the data took, so an action wins
    only if the data bears it out. Q is in units of the returns' spread. With `scale_values=false`
    and both arguments at 1, this is the published term.

    Args:
        weight: The paper's α. The higher it is, the closer the policy stays to the data's.
        temperature: τ. Actions that are several τ below the best are left alone.
    """

    @checked
    def __init__(self, weight: NonNegative = 1.0, temperature: Positive = 1.0) -> None:
        super().__init__()
        self.weight, self.temperature = weight, temperature

    def forward(self, batch: Batch, prediction: Prediction) -> Tensor:
        logits = only_legal(prediction.scaled_q / self.temperature, batch.mask)
        taken = logits.log_softmax(1).gather(1, batch.action.unsqueeze(1)).squeeze(1)
        return taken * (-self.weight * self.temperature)
