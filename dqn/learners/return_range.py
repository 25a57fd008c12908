"""The returns that the rewards seen so far could add up to."""

from collections.abc import Callable
from typing import Literal

import torch
from torch import Tensor, nn

from dqn.common.ranks import max_over_ranks
from dqn.envs import Spaces
from dqn.exploration.ensemble import ForEachMember
from dqn.networks import Population
from dqn.networks.heads.readout import FEW_ACTIONS
from dqn.targets import Double, ExpectedSarsa, Network, Online, Sarsa
from dqn.values import Atoms

BoundTargets = bool | Literal["auto"]

# Any other rule, a subclass too, may add something of its own to the rewards.
_RULES_OF_PLAIN_RETURNS = (Double, ExpectedSarsa, Network, Online, Sarsa)
_LEAST_ENDING = 1e-12  # stands in for 1 − γ where γ is 1
_SPREADS = 3.0


class ReturnRange(nn.Module):
    """Each seed's lowest and highest possible return. Both start at 0.

    No return exceeds the largest reward / (1 − discount) of any transition, which is what that
    transition would earn if it came again and again.

    Args:
        network: The agent. If it has been trained before, its values are possible too.
        spaces: The env's.
        rule: What makes the targets.
        bound_targets: Whether `follow` keeps targets within the range. `auto` does where there are
            many actions, since the largest of many noisy values is always too large.

    Attributes:
        holds_targets: Whether the rule's targets are returns, and so belong within the range.
        has_followed: Whether it has seen any rewards. A user's own `learn` may show it none.
        is_required: Whether the user asked for the bounds, rather than `auto`.
        stored: Gives all rewards and discounts that batches can have. If it is set, `present` reads
            those, and `follow` costs an update nothing.
    """

    def __init__(
        self, network: Population, spaces: Spaces, rule: object, bound_targets: BoundTargets
    ) -> None:
        super().__init__()
        self.holds_targets = type(rule) in _RULES_OF_PLAIN_RETURNS
        self._ensemble = rule if isinstance(rule, ForEachMember) else None
        chosen = rule if self._ensemble is None else self._ensemble.wrapped
        auto = spaces.actions.count > FEW_ACTIONS and type(chosen) in _RULES_OF_PLAIN_RETURNS
        self.bounds = auto if bound_targets == "auto" else bound_targets
        self.has_followed, self.is_required = False, bound_targets is True
        self.stored: Callable[[], tuple[Tensor, Tensor]] | None = None
        self._two_player = spaces.two_player
        self.low = nn.Buffer(torch.zeros(network.size, 1))
        self.high = nn.Buffer(torch.zeros(network.size, 1))
        if (scale := network.network.head.return_scale) is not None:
            offset, reach = scale.offset.cpu().view(-1, 1), _SPREADS * scale.unit.cpu().view(-1, 1)
            self._widen(offset - reach, offset + reach)

    def follow(self, reward: Tensor, discount: Tensor, target: Atoms) -> Atoms:
        """Take in a batch's `reward` [B] and `discount` [B], and return its `target` [B, M].

        With `bounds`, only the part of the target that lies beyond the reward is limited. So a
        better reward always gives a better target.
        """
        self.has_followed = True
        if self.stored:
            return target
        reward, discount = (x.view(len(self.low), -1) for x in (reward, discount))
        weight = discount.abs() if self._two_player else discount
        low, high = self._extremes(reward, weight)
        if not self.bounds:
            self._widen(low, high)
            return target
        below, high = max_over_ranks(torch.stack([-low, high]))
        self._widen(-below, high)
        low, high = self.low, self.high
        if self._ensemble is not None:  # It explores by hoping for more than it has seen.
            hope = _SPREADS * self._ensemble.prior_spread
            low, high = low - hope, high + hope
        least, most = (reward.addcmul(weight, edge).view(-1, 1) for edge in (low, high))
        return Atoms(target.values.clamp(least, most), target.weights)

    def present(self) -> tuple[Tensor, Tensor]:
        """Each seed's lowest and highest possible return, each [seeds, 1]."""
        if self.stored:
            reward, discount = self.stored()
            self._widen(*(x.to(self.low.device) for x in self._extremes(reward, discount.abs())))
        return self.low, self.high

    def _extremes(self, reward: Tensor, weight: Tensor) -> tuple[Tensor, Tensor]:
        repeated = reward / (1 - weight).clamp_(min=_LEAST_ENDING)
        low, high = repeated.aminmax(dim=1, keepdim=True)
        if self._two_player:  # What one player can win, the other can lose.
            high = torch.maximum(high, -low)
            low = -high
        return low, high

    def _widen(self, low: Tensor, high: Tensor) -> None:
        self.low.clamp_(max=low)
        self.high.clamp_(min=high)
