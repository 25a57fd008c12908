"""Sets of rows as vectors (Deep Sets; Zaheer et al., 2017)."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from dqn.common.ranks import max_over_ranks
from dqn.networks.encoder import Inputs, InputShape

_WIDTH = 32
_POOLED = 2 * _WIDTH + 1


class Pooled(nn.Module):
    """Any torso, for inputs with sets in them. A summary of each set joins the vector.

    Args:
        input_shape: The encoder's shape.
        torso: Makes the torso from the shape of what it will get.
    """

    def __init__(self, input_shape: InputShape, torso: Callable[[InputShape], nn.Module]) -> None:
        super().__init__()
        shapes = input_shape if isinstance(input_shape, dict) else {"set": input_shape}
        self.names = [name for name, shape in shapes.items() if len(shape) == 2]
        self.pools = nn.ModuleList(_Pool(shapes[name][1] - 1) for name in self.names)
        images = {name: shape for name, shape in shapes.items() if len(shape) == 3}
        vector = (shapes.get("vector", (0,))[0] + _POOLED * len(self.names),)
        self.torso = torso(images | {"vector": vector} if images else vector)

    def forward(self, inputs: Inputs) -> Tensor:
        rest = dict(inputs) if isinstance(inputs, dict) else {"set": inputs}
        parts = [pool(rest.pop(name)) for name, pool in zip(self.names, self.pools, strict=True)]
        vector = torch.cat([*parts, rest.pop("vector")] if "vector" in rest else parts, 1)
        return self.torso(rest | {"vector": vector} if rest else vector)


class _Pool(nn.Module):
    """The mean and the maximum of what a small network makes of each row, and their number."""

    def __init__(self, columns: int) -> None:
        super().__init__()
        self.row = nn.Sequential(
            nn.Linear(columns, _WIDTH), nn.ReLU(), nn.Linear(_WIDTH, _WIDTH), nn.ReLU()
        )
        self.most = nn.Buffer(torch.zeros(()))

    def forward(self, rows: Tensor) -> Tensor:
        exists = rows[..., -1:]
        each, count = self.row(rows[..., :-1]) * exists, exists.sum(1)
        if self.training:
            self.most.copy_(torch.maximum(self.most, max_over_ranks(count.detach().amax())))
        # Nothing says what the torso makes of a number that it has never seen.
        size = torch.minimum(count, self.most).log1p()
        return torch.cat([each.sum(1) / count.clamp(min=1), each.amax(1), size], 1)
