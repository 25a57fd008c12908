"""A head made of several members, each with a frozen random prior (Osband et al., 2018)."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from dqn.common.ranks import mean_over_ranks
from dqn.networks.encoder import Inputs, InputShape
from dqn.networks.heads.base import BoundedHead, Head
from dqn.networks.heads.return_scale import LEAST_UNIT, GrowingRange, ReturnScale
from dqn.networks.q_network import blank_inputs
from dqn.values import ActionValues, Atoms

_SLOWEST_RATE = 0.003
_GROWTH_BORNE = 10.0
_LONGEST_HORIZON = 1000.0
# Until a reward has been seen any size will do, if the first real one dwarfs it.
_LEAST_SIZE = 1e-12
_SPREADS_IN_A_RANGE = 3.0
_LOGITS_PER_SIZE = 0.3


class Prior(nn.Module):
    """A random function of the inputs that is never trained. Each output has a variance of 1."""

    def __init__(self, torso: nn.Module, input_shape: InputShape, outputs: int) -> None:
        super().__init__()
        self.torso = torso.eval().requires_grad_(False)
        features = self.torso(blank_inputs(input_shape)).shape[1]
        self.weight = nn.Buffer(torch.randn(features, outputs) / features**0.5)

    def train(self, mode: bool = True) -> "Prior":
        return self  # Dropout or running statistics would make it another function.

    def forward(self, inputs: Inputs) -> Tensor:
        features = self.torso(inputs).detach()
        return functional.normalize(features) @ self.weight * len(self.weight) ** 0.5


class PriorScale(ReturnScale):
    """Its `unit` is `size` times a typical return of early play: mean |reward| times the horizon.

    It grows once returns are ten times that, and no sooner, so that it does not drown a prize.
    The spread of the targets would not do: they hold the priors, which would feed on themselves.
    """

    def __init__(self) -> None:
        super().__init__()
        self.reward, self.ending = nn.Buffer(torch.zeros(())), nn.Buffer(torch.zeros(()))
        self.size, self.count = nn.Buffer(torch.zeros(())), nn.Buffer(torch.zeros(()))
        self.early = nn.Buffer(torch.zeros(()))

    def follow(self, reward: Tensor, discount: Tensor, size: Tensor) -> None:
        """Follow a batch's `reward` [B] and `discount` [B]."""
        rate = self.count.add_(1).reciprocal().clamp_(min=_SLOWEST_RATE)
        self.reward.lerp_(mean_over_ranks(self._by_seed(reward.abs()).mean(-1)), rate)
        self.ending.lerp_(1 - mean_over_ranks(self._by_seed(discount.abs()).mean(-1)), rate)
        typical = self.reward / self.ending.clamp(min=1 / _LONGEST_HORIZON)
        self.early.copy_(torch.where(rate > _SLOWEST_RATE, typical, self.early))
        kept = torch.maximum(self.early, typical / _GROWTH_BORNE).clamp_(min=_LEAST_SIZE)
        torch.mul(kept, self.size.copy_(size), out=self.unit)


class Member:
    """Reads one member's outputs [..., K + 1]: those of `head`, then what its prior adds."""

    def __init__(self, head: Head) -> None:
        self.head, self.return_scale = head, head.return_scale

    def atoms(self, outputs: Tensor) -> Atoms:
        values, weights = self.head.atoms(outputs[..., :-1])
        return Atoms(values + outputs[..., -1:], weights)

    def expected(self, outputs: Tensor) -> Tensor:
        return self.head.expected(outputs[..., :-1]) + outputs[..., -1]


def _without_prior(outputs: Tensor, target: Atoms) -> tuple[Tensor, Atoms]:
    """The trained part of members' `outputs` [B, K + 1], and what is left of `target` for it."""
    own, prior = outputs.split([outputs.shape[-1] - 1, 1], -1)
    return own, Atoms(target.values - prior.detach(), target.weights)


class EnsembleHead(Head):
    """Each member has a hidden layer of its own before `head`, and its prior shifts its returns.

    The members' outputs lie end to end on the last axis, and so do the atoms of their targets. Read
    as a whole they are an even mixture, so its expected return is the members' mean.

    Args:
        features: How many numbers the torso gives for a state.
        head: Makes the head that the members share, from `hidden`.
        prior: Gives a number for each member and action.
        members: The number of members.
        hidden: The width of each member's own layer.
    """

    reads_inputs = True

    def __init__(
        self,
        features: int,
        head: Callable[[int], Head],
        prior: Prior,
        members: int,
        hidden: int,
    ) -> None:
        nn.Module.__init__(self)
        self.members, self.hidden = members, hidden
        self.layer, self.head = nn.Linear(features, members * hidden), head(hidden)
        self.prior, self.prior_scale = prior, PriorScale()
        scale = self.head.return_scale
        grows = isinstance(scale, GrowingRange) and scale.grows_down and scale.grows_up
        # A shift would carry returns past an edge that is given, so there the prior tilts logits.
        self.tilts = isinstance(self.head, BoundedHead) and not grows
        self._reach = _SPREADS_IN_A_RANGE if grows else 1.0
        count = self.head.readout.per_action
        tilt = torch.linspace(-1, 1, count) if count > 1 else torch.ones(1)
        self.tilt = nn.Buffer(tilt * _LOGITS_PER_SIZE, persistent=False)

    @property
    def return_scale(self) -> ReturnScale | None:
        return self.head.return_scale

    def forward(self, features: Tensor, inputs: Inputs) -> Tensor:  # type: ignore[override]
        outputs = self.head(self.layer(features).relu().reshape(-1, self.hidden))
        prior = self.prior(inputs).reshape(-1, outputs.shape[1], 1)
        if self.tilts:
            outputs, prior = outputs + prior * (self.prior_scale.size * self.tilt), prior * 0
        elif (scale := self.return_scale) is None:
            prior = prior * self.prior_scale.unit
        else:
            prior = prior * (self.prior_scale.unit / scale.unit.clamp(min=LEAST_UNIT))
        joined = torch.cat([outputs, prior], -1)
        return joined.unflatten(0, (-1, self.members)).transpose(1, 2).flatten(2)

    def each(self, outputs: Tensor) -> ActionValues:
        """`outputs` [B, A, ...] as the values of B · members rows, a state's members together."""
        return ActionValues(Member(self.head), self._split(outputs).movedim(-2, 1).flatten(0, 1))

    def atoms(self, outputs: Tensor) -> Atoms:
        return mixed(Member(self.head).atoms(self._split(outputs)))

    def expected(self, outputs: Tensor) -> Tensor:
        return Member(self.head).expected(self._split(outputs)).mean(-1)

    def loss(self, outputs: Tensor, target: Atoms) -> Tensor:
        own, shifted = _without_prior(self._split(outputs).flatten(0, 1), self._own(target))
        return self.head.loss(own, shifted).view(-1, self.members).mean(1)

    def loss_before_weights(
        self, loss: Tensor, outputs: Tensor, target: Atoms, weights: Tensor
    ) -> Tensor:
        if not getattr(self.head, "clip_weighted", False):
            return loss
        own, shifted = _without_prior(self._split(outputs).flatten(0, 1), self._own(target))
        each = weights.unsqueeze(1).expand(-1, self.members).flatten()
        losses = self.head.loss_before_weights(self.head.loss(own, shifted), own, shifted, each)
        return losses.view(-1, self.members).mean(1)

    def error(self, outputs: Tensor, target: Atoms) -> Tensor:
        q = Member(self.head).expected(self._split(outputs))
        return (q - self._own(target).mean().view_as(q)).abs().mean(1)

    def priority(self, loss: Tensor, error: Tensor) -> Tensor:
        return self.head.priority(loss, error)

    def update_scale(self, target: Atoms) -> Atoms:
        if (scale := self.return_scale) is None:
            return target
        # The trained part has to express a target less a prior, which may have either sign.
        values, weights = target
        reach = self.prior_scale.unit_of(values) * (0.0 if self.tilts else self._reach)
        both = torch.cat([values - reach, values + reach], 1)
        self.head.update_scale(Atoms(both, None if weights is None else weights.repeat(1, 2) / 2))
        return Atoms(scale.to_outputs(values), weights)

    def take_scale_of(self, other: Any) -> None:
        self.head.take_scale_of(other.head)

    def diagnostics(self, target: Atoms) -> dict[str, Tensor]:
        figures = self.head.diagnostics(self._own(target))
        return {name: x.view(-1, self.members).mean(1) for name, x in figures.items()}

    def warning(self, metrics: dict[str, float]) -> str | None:
        return self.head.warning(metrics)

    def _split(self, outputs: Tensor) -> Tensor:
        return outputs.unflatten(-1, (self.members, -1))

    def _own(self, target: Atoms) -> Atoms:
        """Each member's target, [B · members, M]."""
        values, weights = target
        if values.shape[1] == 1:  # one number for all
            values, weights = values.expand(-1, self.members), None
        rows = len(values) * self.members
        weights = None if weights is None else weights.reshape(rows, -1) * self.members
        return Atoms(values.reshape(rows, -1), weights)


def mixed(atoms: Atoms) -> Atoms:
    """The members' returns [..., members, K] as one even mixture [..., members · K]."""
    values, weights = atoms
    members = values.shape[-2]
    return Atoms(values.flatten(-2), None if weights is None else weights.flatten(-2) / members)
