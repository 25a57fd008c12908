"""The base of a user's own term in the loss."""

import contextlib
from typing import NamedTuple

import torch
from torch import Tensor, nn

from dqn.acting import Part
from dqn.common.errors import UserError
from dqn.data import Log
from dqn.networks import QNetwork
from dqn.networks.encoder import Inputs
from dqn.replay import Batch
from dqn.values import ActionValues


class TermNetwork:
    """One seed's network, as a loss term may call it on observations from its batch.

    Those are standardized already, by the statistics of the network in training.

    Args:
        network: The network.
        trained: Whether gradients flow through `features` and `q`.

    Attributes:
        torso: From inputs to features.
        head: From features to raw outputs.
    """

    def __init__(self, network: QNetwork, trained: bool = True) -> None:
        self._network, self.torso, self.head = network, network.torso, network.head
        self._gradients = contextlib.nullcontext if trained else torch.no_grad

    def features(self, inputs: Inputs) -> Tensor:
        """The features [B, F] of `inputs` [B, ...]."""
        if self._network.state_size:
            raise UserError(
                "this agent has a memory, so a loss term cannot call its network on observations "
                "that are taken out of their episodes."
            )
        with self._gradients():
            return self._network.through_torso(inputs)

    def q(self, inputs: Inputs) -> Tensor:
        """The expected return of each action in the user's units, [B, A]."""
        with self._gradients():
            outputs = self._network.through_head(self.features(inputs), inputs)
            return ActionValues(self.head, outputs).q


class Prediction(NamedTuple):
    """What the online network made of `batch.obs`. No gradient flows through the targets.

    Attributes:
        features: The torso's output, [B, F].
        q: Every action's expected return in the user's units, [B, A].
        scaled_q: The same in units of the returns' spread, so that a term built on it needs no
            new weight when the rewards change their units.
        target: The expected return that the action taken is moved towards, [B].
        network: The network in training, to call on other observations.
        target_network: The one that lags behind it. If the run has none, it is the network in
            training, in evaluation mode.
    """

    features: Tensor
    q: Tensor
    scaled_q: Tensor
    target: Tensor
    network: TermNetwork
    target_network: TermNetwork


class LossTerm(Part, nn.Module):
    """A term that is added to the TD loss. Its parameters are trained along with the network's.

    Each seed has a copy of its own, which sees only that seed's rows. The constructor gets those
    of `input_shape`, `features`, `num_actions`, `spaces`, `gamma` and `network` that it names.
    The last is a `TermNetwork`, to take sizes from. In the batch, `obs` and `next_obs` are inputs
    as the torso gets them.

    Attributes:
        window_steps: How many of the steps after each row it wants, as `batch.window`.
    """

    window_steps = 0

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
        """What to add to each row's reward, [B] in the user's units, if a subclass defines this.

        It sees a step each time that it is replayed, and through inputs whose scale drifts. So
        count visits in `extras`, and read the counts here.
        """
        raise NotImplementedError
