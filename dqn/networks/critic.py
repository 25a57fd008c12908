"""A small network beside an agent's own, which is fitted to a log once training is over."""

import torch
from torch import Tensor, nn

from dqn.envs import Spaces
from dqn.networks.embedding import preparation
from dqn.networks.forms.factored import Factored
from dqn.networks.q_network import blank_inputs
from dqn.networks.torsos.plain import auto

_HIDDEN = (128, 128)
_GAP, _TINY = 1e-5, 1e-30


class Critic(nn.Module):
    """From raw observations to a number for each action, which starts at `mean` everywhere.

    With factored actions, every [B, A] below is [B, D, A].
    Policy files hold its weights, so a change of its layers needs a migration.

    Args:
        spaces: What it takes and gives.
        mean: Of the numbers that it is to learn.
        spread: Their standard deviation.
    """

    def __init__(self, spaces: Spaces, mean: float = 0.0, spread: float = 1.0) -> None:
        super().__init__()
        self.masked = spaces.masked
        self.encoder, self.input_scale, shape = preparation(spaces)
        self.torso = auto(shape, _HIDDEN, layer_norm=True, pad_to_fit=True)
        # One output is added to all, so that an action with little data gets the others' level.
        features = self.torso(blank_inputs(shape)).shape[1]
        self.form = Factored(spaces.actions) if spaces.actions.index_shape else None
        anchors = sum(self.form.anchors) if self.form else spaces.actions.count
        self.last = nn.Linear(features, 1 + anchors)
        for weight in self.last.parameters():
            nn.init.zeros_(weight)
        self.mean, self.spread = nn.Buffer(torch.tensor(mean)), nn.Buffer(torch.tensor(spread))

    @classmethod
    def of(cls, spaces: Spaces, weights: dict[str, Tensor]) -> "Critic":
        """One that has been fitted. Torch's generator is left as it was."""
        with torch.random.fork_rng([]):
            critic = cls(spaces)
        critic.load_state_dict(weights)
        return critic.eval().requires_grad_(False)

    def forward(self, stacks: tuple[Tensor, ...]) -> Tensor:
        """[B, A], given each field of the observation as [B, stack, ...]."""
        return self.with_features(stacks)[0]

    def with_features(self, stacks: tuple[Tensor, ...]) -> tuple[Tensor, Tensor]:
        """The numbers [B, A], and the features [B, F] behind them."""
        features = self.torso(inputs := self.input_scale(self.encoder(stacks)))
        outputs = self.last(features)
        outputs = outputs[:, :1] + outputs[:, 1:]
        if self.form:
            outputs = self.form(outputs.unsqueeze(-1), features, inputs).squeeze(-1)
        return self.mean + self.spread * outputs, features

    def returns(self, stacks: tuple[Tensor, ...], scores: Tensor) -> Tensor:
        """The values [B, A] to show for a policy that takes the highest of its `scores` [B, A].

        A cautious policy passes over actions whose value is a guess. None is shown above its own,
        so that a user who takes the highest value is as cautious. With masks, its own is not known.
        """
        values = self(stacks)
        if self.masked:
            return values
        best = scores.argmax(-1, keepdim=True)
        own = values.gather(-1, best)
        below = values.minimum(own - _GAP * (own.abs() + self.spread) - _TINY)
        return torch.where(torch.arange(values.shape[-1], device=best.device) == best, own, below)
