"""SPR (Schwarzer et al., 2021): the torso learns features whose future can be predicted."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from dqn.common.checks import Count, NonNegative, checked
from dqn.common.errors import UserError
from dqn.networks import Readout
from dqn.networks.q_network import draw_as_xavier
from dqn.networks.torsos.plain import unit_range
from dqn.objectives.loss_term import LossTerm, Prediction, TermNetwork
from dqn.replay import Batch


class SelfPrediction(LossTerm):
    """A model rolls the torso's maps on by the actions taken, to match the target network's.

    Both are compared by their direction, after the head's first dense layer. Steps past an
    episode's end count as 0 in the mean.

    Args:
        network: Its torso must end in flattened maps, whose [H, W, C] is the torso's `map_shape`.
        num_actions: How many actions there are.
        steps: How far ahead it predicts.
        weight: The factor on the loss.
    """

    @checked
    def __init__(
        self, network: TermNetwork, num_actions: int, steps: Count = 5, weight: NonNegative = 5.0
    ) -> None:
        super().__init__()
        shape, layers = getattr(network.torso, "map_shape", None), _hidden_layers(network)
        if shape is None or not layers:
            raise UserError(
                "SPR predicts the maps of a convolutional torso, through a hidden layer of the "
                "head. Use torso=nature or impala with torso.hidden=[], and shared_hidden=512."
            )
        self.map_shape, self.num_actions = shape, num_actions
        self.window_steps, self.weight = steps, weight
        channels, width = shape[-1], sum(layer.out_features for layer in layers)
        self.model = nn.Sequential(
            *(nn.Conv2d(channels + num_actions, channels, 3, padding=1), nn.ReLU()),
            *(nn.Conv2d(channels, channels, 3, padding=1), nn.ReLU()),
        )
        self.predictor = nn.Linear(width, width)
        draw_as_xavier(self)

    def forward(self, batch: Batch, prediction: Prediction) -> Tensor:
        window, online, target = batch.window, prediction.network, prediction.target_network
        assert window is not None
        features, imagined = prediction.features, []
        for step in range(self.window_steps):
            features = self.imagine(features, window.action[:, step])
            imagined.append(features)
        guess = self.predictor(_projected(online, torch.stack(imagined, 1)))
        with torch.no_grad():
            real = _projected(target, target.features(window.obs[:, 1:].flatten(0, 1)))
        gap = functional.normalize(guess, dim=-1) - functional.normalize(real).view_as(guess)
        return self.weight * (gap.square().sum(-1) * window.valid).mean(1)

    def imagine(self, features: Tensor, action: Tensor) -> Tensor:
        """The features [B, F] that should follow `features` [B, F] after `action` [B]."""
        maps = features.unflatten(1, self.map_shape)
        taken = action.view(-1, 1, 1, 1) == torch.arange(self.num_actions, device=action.device)
        planes = taken.to(maps.dtype).expand(*maps.shape[:3], -1)
        following = self.model(torch.cat([maps, planes], -1).permute(0, 3, 1, 2))
        return unit_range(following.permute(0, 2, 3, 1).flatten(1))


def _hidden_layers(network: TermNetwork) -> list[nn.Linear]:
    readouts = (layer for layer in network.head.children() if isinstance(layer, Readout))
    return [layer for readout in readouts for layer in readout.hidden_layers()]


def _projected(network: TermNetwork, features: Tensor) -> Tensor:
    """By the layers' mean weights, so that a noisy layer adds no noise."""
    layers = _hidden_layers(network)
    return torch.cat([functional.linear(features, x.weight, x.bias) for x in layers], -1)
