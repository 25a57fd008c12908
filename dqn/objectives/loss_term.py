"""The base of a user's own term in the loss."""

from typing import NamedTuple

from torch import Tensor, nn

from dqn.common.errors import UserError
from dqn.data import Log
from dqn.replay import Batch


class Prediction(NamedTuple):
    """What the online network made of `batch.obs`. Gradients flow back through all but `target`.

    Attributes:
        features: The torso's output, [B, F].
        q: Every action's expected return in the user's units, [B, A].
        scaled_q: The same in units of the returns' spread, so that a term built on it needs no
            new weight when the rewards change their units.
        target: The expected return that the action taken is moved towards, [B].
    """

    features: Tensor
    q: Tensor
    scaled_q: Tensor
    target: Tensor


class LossTerm(nn.Module):
    """A term that is added to the TD loss. Its parameters are trained along with the network's.

    Each seed has a copy of its own, which sees only that seed's rows. The constructor gets those
    of `input_shape`, `features`, `num_actions`, `spaces` and `gamma` that it names. In the batch,
    `obs` and `next_obs` are inputs as the torso gets them.
    """

    def forward(self, batch: Batch, prediction: Prediction) -> Tensor:
        """The loss of each row, [B]. It is weighted and averaged as the TD loss is.

        Args:
            batch: B transitions.
            prediction: What the network made of them.
        """
        raise UserError(
            f"{type(self).__name__} needs a method forward(batch, prediction). If it only gives a "
            "bonus, return zeros there."
        )

    def see_data(self, log: Log) -> None:
        """Called before training, in a run that has logged data: once, for all seeds."""

    def bonus(self, batch: Batch) -> Tensor:
        """What to add to each row's reward, [B] in the user's units, if a subclass defines this."""
        raise NotImplementedError
