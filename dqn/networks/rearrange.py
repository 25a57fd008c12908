"""Changes a network's weights so that it takes its inputs, or gives its actions, in a new order."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from dqn.networks.batch_constrained import BatchConstrained
from dqn.networks.heads.ensemble import Prior
from dqn.networks.heads.readout import Readout
from dqn.networks.q_network import QNetwork


class Moves(NamedTuple):
    """Old input i is `factor[i]` · new input `place[i]` + `shift[i]`, or 0 if its place is −1.

    Attributes:
        place: [D], for the D old inputs.
        factor: [D].
        shift: [D].
        width: How many new inputs there are. Those that no old one names have no effect.
    """

    place: Tensor
    factor: Tensor
    shift: Tensor
    width: int

    def moved(self, values: Tensor, blank: float) -> Tensor:
        """`values` [..., D] at their new places [..., width], and `blank` elsewhere."""
        kept, moved = self.place >= 0, values.new_full((*values.shape[:-1], self.width), blank)
        moved[..., self.place[kept]] = values[..., kept]
        return moved


@torch.no_grad()
def move_inputs(network: QNetwork, moves: Moves) -> None:
    """For a network on one vector. It suits a torso that starts with a dense layer."""
    if network.input_scale is not None:
        # The statistics take up the change of units, and the torso sees what it saw before.
        scale = network.input_scale.parts[0].state_dict(keep_vars=True)
        gone = network.input_scale.eval()(torch.zeros(1, len(moves.place)))[0] * (moves.place < 0)
        scale["mean"].data = moves.moved((scale["mean"] - moves.shift) / moves.factor, 0)
        scale["variance"].data = moves.moved(scale["variance"] / moves.factor**2, 1)
        scale["gain"].data = moves.moved(scale["gain"] * moves.factor, 1)
        moves = moves._replace(factor=torch.ones_like(gone), shift=gone)
    priors = [module.torso for module in network.modules() if isinstance(module, Prior)]
    for torso in (network.torso, *priors):
        first = next((layer for layer in torso.modules() if isinstance(layer, nn.Linear)), None)
        if first is not None and first.in_features == len(moves.place):
            if first.bias is not None:
                first.bias.add_(first.weight @ moves.shift)
            first.weight.data = moves.moved(first.weight * moves.factor, 0)


@torch.no_grad()
def move_actions(network: nn.Module, order: Sequence[int]) -> None:
    """Action a takes over the outputs of action `order[a]`."""
    for module in network.modules():
        if isinstance(module, Readout):
            _move_last_rows(module.last_layers()[-1], order, module.per_action)
        elif isinstance(module, BatchConstrained):
            _move_last_rows(module.policy[-1], order, 1)
        elif isinstance(module, Prior):
            by_action = module.weight.unflatten(1, (-1, len(order)))
            by_action.copy_(by_action[..., list(order)])


def _move_last_rows(layer: nn.Module, order: Sequence[int], per_action: int) -> None:
    """A dueling layer has the state's value in its first rows."""
    for tensor in layer.state_dict().values():
        by_action = tensor[-len(order) * per_action :].unflatten(0, (-1, per_action))
        by_action.copy_(by_action[list(order)])
