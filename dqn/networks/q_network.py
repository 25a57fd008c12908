"""A torso and a head, joined."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from dqn.common.errors import UserError
from dqn.networks.encoder import Inputs, InputShape
from dqn.networks.heads import Head
from dqn.networks.input_scale import InputScale


def blank_inputs(shape: InputShape, rows: int = 2) -> Inputs:
    if isinstance(shape, dict):
        return {name: torch.zeros(rows, *part) for name, part in shape.items()}
    return torch.zeros(rows, *shape)


def _count_features(torso: nn.Module, input_shape: InputShape) -> int:
    name = type(torso).__name__
    try:
        with torch.no_grad():
            features = torso.eval()(blank_inputs(input_shape))
    except RuntimeError as error:
        raise UserError(
            f"the torso {name} cannot take this env's inputs, which are float32 of shape "
            f"{input_shape} after the batch's axis: {error}"
        ) from error
    if not isinstance(features, Tensor):
        raise UserError(f"a torso must return one tensor, but {name} returned {features!r:.80}.")
    if features.ndim != 2:
        raise UserError(
            f"a torso must return [batch, features], but {name} returned shape "
            f"{list(features.shape)}."
        )
    return features.shape[1]


class QNetwork(nn.Module):
    """Encoded observations in, a head's outputs [B, A, K] out.

    Args:
        input_shape: The encoder's shape.
        torso: From inputs to features [B, F].
        head: Makes the head from F, which a trial pass of `torso` tells.
        bfloat16: Runs the torso in that precision.
        scale_inputs: Standardizes the inputs by running statistics, kept with the weights.
        newest: The encoder's `newest`, which those statistics need if frames are stacked.
    """

    def __init__(
        self,
        input_shape: InputShape,
        torso: nn.Module,
        head: Callable[[int], Head],
        bfloat16: bool = False,
        scale_inputs: bool = False,
        newest: Tensor | None = None,
    ) -> None:
        super().__init__()
        self.input_scale = InputScale(input_shape, newest) if scale_inputs else None
        self.num_features = _count_features(torso, input_shape)
        self.torso, self.head = torso.train(), head(self.num_features)
        self.low_precision = bfloat16  # for the torso only: values need more digits than it has
        for module in torso.modules():
            if isinstance(module, nn.Conv2d):
                module.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def forward(self, inputs: Inputs) -> Tensor:
        return self.head(self.features(inputs))

    def with_features(self, inputs: Inputs) -> tuple[Tensor, Tensor]:
        """The outputs [B, A, K], and the features [B, F] behind them."""
        features = self.features(inputs)
        return self.head(features), features

    def scaled(self, inputs: Inputs) -> Inputs:
        """The inputs as the torso gets them."""
        return inputs if self.input_scale is None else self.input_scale(inputs)

    def features(self, inputs: Inputs) -> Tensor:
        inputs = self.scaled(inputs)
        if not self.low_precision:
            return self.torso(inputs)
        # Autocast's cache of cast weights does not survive graph capture.
        with torch.autocast(
            next(self.parameters()).device.type, torch.bfloat16, cache_enabled=False
        ):
            return self.torso(inputs).float()
