"""Action values for a changing list of candidates."""

import torch
from torch import Tensor, nn

from dqn.networks.encoder import Inputs, InputShape
from dqn.networks.forms.base import ActionForm

ANCHORS = 8
_WIDTH = 32


class Candidates(ActionForm):
    """Gives outputs [B, rows, K]. One small network sees each row beside the state's features.

    So neither the order of the rows nor their number matters to the weights.

    Args:
        input_shape: The encoder's shape.
        name: That of the input whose rows are the candidates.
        features: How many numbers the head gets for a state.
    """

    def __init__(self, input_shape: InputShape, name: str, features: int) -> None:
        super().__init__()
        self.name = name
        columns = (input_shape[name] if isinstance(input_shape, dict) else input_shape)[1] - 1
        self.row, self.state = nn.Linear(columns, _WIDTH), nn.Linear(features, _WIDTH, bias=False)
        self.mix = nn.Sequential(
            nn.ReLU(),
            nn.Linear(_WIDTH, _WIDTH),
            nn.ReLU(),
            nn.Linear(_WIDTH, ANCHORS, bias=False),
        )

    def forward(self, outputs: Tensor, features: Tensor, inputs: Inputs) -> Tensor:
        given = inputs[self.name] if isinstance(inputs, dict) else inputs
        rows, exists = given[..., :-1], given[..., -1:]
        weights = self.mix(self.row(rows) + self.state(features).unsqueeze(1)) * exists
        # As in a dueling head, the rows' mean is the state's value.
        weights = weights - weights.sum(1, keepdim=True) / exists.sum(1, keepdim=True).clamp(min=1)
        value = outputs.mean(1, keepdim=True)
        return torch.baddbmm(value, weights, outputs - value)
