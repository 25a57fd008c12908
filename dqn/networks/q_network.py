"""A torso and a head, joined."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from dqn.common.errors import UserError
from dqn.networks.encoder import Inputs, InputShape
from dqn.networks.forms.base import ActionForm
from dqn.networks.heads.base import Head
from dqn.networks.input_scale import InputScale
from dqn.networks.recurrent.memory import Context, Memory, Recalled
from dqn.networks.torsos.kernels import fast_kernels, has_large_layers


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


def draw_as_xavier(network: nn.Module) -> None:
    """Give its convolutions and dense layers Xavier's uniform weights, and biases of 0."""
    for layer in network.modules():
        # A subclass of Linear, such as a noisy layer, has a published start of its own.
        if isinstance(layer, nn.Conv2d) or type(layer) is nn.Linear:
            for weight in layer.parameters():
                (nn.init.xavier_uniform_ if weight.ndim > 1 else nn.init.zeros_)(weight)


class QNetwork(nn.Module):
    """Encoded observations in, a head's outputs [B, A, K] out.

    With a memory, observations first go through `step` or `unroll`, and come back as `Recalled`.

    Args:
        input_shape: The encoder's shape.
        torso: From inputs to features [B, F].
        head: Makes the head from F, which a trial pass of `torso` tells.
        bfloat16: Runs the torso in that precision.
        scale_inputs: Standardizes the inputs by running statistics, kept with the weights.
        newest: The encoder's `newest`, which those statistics need if frames are stacked.
        memory: Makes a memory from F, to stand between the torso and the head.
        xavier: Starts convolutions and dense layers as Keras does, with Xavier's uniform weights
            and biases of 0.
        form: Makes, from F, what turns the head's outputs into those of the actions, if they are
            not the same.

    Attributes:
        state_size: How many numbers S it carries from step to step; 0 without a memory.
        agents: For how many agents of a team that state is.
        is_target: Whether this copy is the target network, and reads `Recalled.target`.
    """

    is_target = False
    agents = 1

    def __init__(
        self,
        input_shape: InputShape,
        torso: nn.Module,
        head: Callable[[int], Head],
        bfloat16: bool = False,
        scale_inputs: bool = False,
        newest: Tensor | None = None,
        memory: Callable[[int], Memory] | None = None,
        xavier: bool = False,
        form: Callable[[int], ActionForm] | None = None,
    ) -> None:
        super().__init__()
        self.input_scale = InputScale(input_shape, newest) if scale_inputs else None
        self.num_features, self.state_size = _count_features(torso, input_shape), 0
        if memory is not None:
            self.memory = memory(self.num_features)
            self.num_features, self.state_size = self.memory.num_features, self.memory.state_size
        self.torso, self.head = torso.train(), head(self.num_features)
        self.form = form(self.num_features) if form else None
        if xavier:
            draw_as_xavier(self.torso)
            draw_as_xavier(self.head)
        self.low_precision = bfloat16  # for the torso only: values need more digits than it has
        self._large_torso, self._large_head = has_large_layers(torso), has_large_layers(self.head)
        for module in torso.modules():
            if isinstance(module, nn.Conv2d):
                module.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def forward(self, inputs: Inputs | Recalled) -> Tensor:
        return self.with_features(inputs)[0]

    def with_features(self, inputs: Inputs | Recalled) -> tuple[Tensor, Tensor]:
        """The outputs [B, A, K], and the features [B, F] behind them."""
        scaled, features = self._scaled_and_features(inputs)
        return self.through_head(features, scaled), features

    def through_head(self, features: Tensor, scaled: Inputs) -> Tensor:
        """The outputs [B, A, K] for `features` [B, F], which were made of the inputs `scaled`."""
        given = (features, scaled) if self.head.reads_inputs else (features,)
        if self._large_head:
            with fast_kernels(features.device):
                outputs = self.head(*given)
        else:
            outputs = self.head(*given)
        if self.form is None:
            return outputs
        return self.head.after_form(self.form(outputs, features, scaled))

    def scaled(self, inputs: Inputs | Recalled) -> Inputs:
        """The inputs as the torso gets them."""
        if isinstance(inputs, Recalled):
            return inputs.inputs
        return inputs if self.input_scale is None else self.input_scale(inputs)

    def features(self, inputs: Inputs | Recalled) -> Tensor:
        """What the head gets, [B, F]."""
        return self._scaled_and_features(inputs)[1]

    def step(
        self, inputs: Inputs, state: Tensor, reward: Tensor, known: Tensor
    ) -> tuple[Recalled, Tensor]:
        """One step of B envs, with the arguments and the cell's next state as in `Memory`."""
        scaled = self.scaled(inputs)
        features, cell_state = self.memory(self.through_torso(scaled), state, reward, known)
        return Recalled(scaled, features, features), cell_state

    def unroll(self, inputs: Inputs, context: Context) -> tuple[Inputs, Tensor]:
        """The scaled inputs and the head's features, for the B · T rows of `context`."""
        scaled = self.scaled(inputs)
        return scaled, self.memory.unroll(self.through_torso(scaled), context)

    def _scaled_and_features(self, inputs: Inputs | Recalled) -> tuple[Inputs, Tensor]:
        if isinstance(inputs, Recalled):
            return inputs.inputs, inputs.target if self.is_target else inputs.online
        if self.state_size:
            raise UserError(
                "this agent has a memory, so it has no values for observations that are taken out "
                "of their episodes."
            )
        scaled = self.scaled(inputs)
        return scaled, self.through_torso(scaled)

    def through_torso(self, inputs: Inputs) -> Tensor:
        """The torso's features [B, F] of `inputs` that are scaled already."""
        if not (self.low_precision or self._large_torso):
            return self.torso(inputs)
        with fast_kernels(next(self.parameters()).device, self.low_precision):
            return self.torso(inputs).float()
