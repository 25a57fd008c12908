"""Conservative Q-learning (Kumar et al., 2020)."""

import numpy as np
from torch import Tensor

from dqn.common.checks import NonNegative, Positive, checked
from dqn.data import Log
from dqn.objectives.loss_term import LossTerm, Prediction
from dqn.replay import Batch
from dqn.values import at, only_legal, per_row

# Repeats are counted in a sample, which can only make them seem fewer, and so is on the safe side.
_MOST_ROWS, _MOST_BYTES = 200_000, 2**26


class Conservative(LossTerm):
    """α · (τ · logsumexp_a(Q(s, a) / τ) − Q(s, a_data)), over the legal actions.

    It lowers the actions that look best and raises the one that the data took, so an action wins
    only if the data bears it out. Q is in units of the returns' spread. With `scale_values=false`,
    α = τ = 1 and no `by_repeats`, this is the published term.

    Args:
        weight: α. The higher it is, the closer the policy stays to the data's.
        temperature: τ. Actions that are several τ below the best are left alone.
        by_repeats: Divides α by √n, where the data holds each of its observations n times on
            average. The error that the term guards against shrinks at that rate.
    """

    @checked
    def __init__(
        self, weight: NonNegative = 1.0, temperature: Positive = 1.0, by_repeats: bool = False
    ) -> None:
        super().__init__()
        self.weight, self.temperature, self.by_repeats = weight, temperature, by_repeats
        self.factor = 1.0

    def see_data(self, log: Log) -> None:
        if self.by_repeats:
            self.factor = repeats(log) ** -0.5

    def forward(self, batch: Batch, prediction: Prediction) -> Tensor:
        logits = only_legal(prediction.scaled_q / self.temperature, batch.mask)
        taken = per_row(at(logits.log_softmax(-1), batch.action))
        return taken * (-self.weight * self.factor * self.temperature)


def repeats(log: Log) -> float:
    """How many times, on average, the log acts on each of its distinct observations."""
    size = sum(frames[0].nbytes for frames in log.frames)
    rows = np.flatnonzero(~log.last)
    rows = rows[:: -(-len(rows) // max(1, min(_MOST_ROWS, _MOST_BYTES // size)))]
    parts = [frames[rows].reshape(len(rows), -1).view(np.uint8) for frames in log.frames]
    return len(rows) / len(np.unique(np.hstack(parts).view(f"V{size}")))
