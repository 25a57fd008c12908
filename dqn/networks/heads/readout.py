"""The last layers of every head: features in, K numbers per action out, dueling or not."""

from collections.abc import Callable
from typing import Any, Literal

import torch
from torch import Tensor, nn

Dueling = Literal["none", "mean", "max"]
Expected = Callable[[Tensor], Tensor]

FEW_ACTIONS = 32  # Beyond this, each action is so rare in a batch that learning needs more care.


def combine(value: Tensor, advantage: Tensor, dueling: Dueling, expected: Expected) -> Tensor:
    """V + A − mean_a A, or V + A − A(a*), for `value` [B, 1, K] and `advantage` [B, A, K]."""
    if dueling == "mean":
        return advantage + (value - advantage.mean(1, keepdim=True))
    best = expected((value + advantage).detach()).argmax(1)
    index = best.view(-1, 1, 1).expand(-1, 1, advantage.shape[-1])
    return advantage + (value - torch.gather(advantage, 1, index))


class Readout(nn.Module):
    """With `hidden`, each stream has a hidden layer of its own, as the published agents do.
    With `shared`, one hidden layer of that width comes before the streams. `rivals` is among how
    many of the actions one choice is made, if not among all.
    """

    def __init__(
        self,
        features: int,
        per_action: int,
        num_actions: int,
        dueling: Dueling = "none",
        hidden: int = 0,
        linear: Callable[[int, int], nn.Module] = nn.Linear,
        shared: int = 0,
        rivals: int | None = None,
    ) -> None:
        super().__init__()
        self.rivals = rivals or num_actions
        self.num_actions, self.per_action, self.dueling = num_actions, per_action, dueling
        rows = [num_actions] if dueling == "none" else [1, num_actions]
        self.shared = linear(features, shared) if shared else None
        features = shared or features
        if hidden:
            self.streams = nn.ModuleList(
                nn.Sequential(linear(features, hidden), nn.ReLU(), linear(hidden, n * per_action))
                for n in rows
            )
        else:
            self.streams = nn.ModuleList([linear(features, sum(rows) * per_action)])

    def forward(self, features: Tensor, expected: Expected) -> Tensor:
        """[B, F] to [B, A, K]; or, at one output per action, K samples [B, K, F] to the same.

        `expected` is the head's way from outputs to values.
        """
        if self.shared is not None:
            features = self.shared(features).relu()
        parts = [stream(features) for stream in self.streams]
        joined = parts[0] if len(parts) == 1 else torch.cat(parts, -1)
        outputs = (
            joined.mT if joined.ndim == 3 else torch.unflatten(joined, 1, (-1, self.per_action))
        )
        if self.dueling == "none":
            return outputs
        value, advantage = outputs.split([1, self.num_actions], 1)
        return combine(value, advantage, self.dueling, expected)

    def hidden_layers(self) -> list[Any]:
        """The hidden layers that take the features: the shared one, or else one for each stream."""
        if self.shared is not None:
            return [self.shared]
        return [stream[0] for stream in self.streams if isinstance(stream, nn.Sequential)]

    def last_layers(self) -> list[Any]:
        """Each stream's last layer; the value's comes first."""
        return [s[-1] if isinstance(s, nn.Sequential) else s for s in self.streams]

    def action_weights(self, stacked: bool = False) -> list[Tensor]:
        """Views of the weights that serve one action each. `stacked` ones have seeds first."""
        rows = self.num_actions * self.per_action
        weights = self.last_layers()[-1].parameters()
        return [weight.detach().narrow(int(stacked), -rows, rows) for weight in weights]

    def transform(self, factor: Tensor, shift: Tensor) -> None:
        """Change the last weights so that each output x becomes factor · x + shift.

        Both are scalars, or have one number per seed. A noisy layer keeps the size of its noise.
        """
        layers = self.last_layers()
        for layer in layers:
            layer.weight.mul_(factor[..., None, None])
            layer.bias.mul_(factor[..., None])
        # A shift of the advantages would cancel out.
        shifted = self.per_action * (self.num_actions if self.dueling == "none" else 1)
        layers[0].bias[..., :shifted].add_(shift[..., None])


MakeReadout = Callable[[int, int], Readout]  # from the features, and the outputs per action
