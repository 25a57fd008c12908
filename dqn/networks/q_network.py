"""A torso and a head, joined."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from dqn.common.errors import UserError
from dqn.networks.encoder import Inputs, InputShape
from dqn.networks.heads import Head


def blank_inputs(shape: InputShape, rows: int = 2) -> Inputs:
    if isinstance(shape, dict):
        return {name: torch.zeros(rows, *part) for name, part in shape.items()}
    return torch.zeros(rows, *shape)


class QNetwork(nn.Module):
    """`head` makes the head from the number of features, which a trial pass of `torso` tells."""

    def __init__(
        self,
        input_shape: InputShape,
        torso: nn.Module,
        head: Callable[[int], Head],
        bfloat16: bool = False,
    ) -> None:
        super().__init__()
        with torch.no_grad():
            features = torso.eval()(blank_inputs(input_shape))
        if features.ndim != 2:
            raise UserError(
                f"a torso must return [batch, features], but {type(torso).__name__} returned "
                f"shape {list(features.shape)}."
            )
        self.torso, self.head = torso.train(), head(features.shape[1])
        self.low_precision = bfloat16  # for the torso only: values need more digits than it has
        for module in torso.modules():
            if isinstance(module, nn.Conv2d):
                module.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def forward(self, inputs: Inputs) -> Tensor:
        if not self.low_precision:
            return self.head(self.torso(inputs))
        # Autocast's cache of cast weights does not survive graph capture.
        with torch.autocast(
            next(self.parameters()).device.type, torch.bfloat16, cache_enabled=False
        ):
            features = self.torso(inputs)
        return self.head(features.float())
