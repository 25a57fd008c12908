"""The networks of several independent agents, run as one batched computation."""

import copy
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.func import functional_call, vmap

from dqn.networks.encoder import Inputs
from dqn.values import ActionValues

Weights = dict[str, Tensor]


class CannotBatch(Exception):
    """A part cannot serve several members at once. The message says which, and why."""


class Population(nn.Module):
    """Member m answers for the m-th of `size` equal blocks of rows in a batch.

    Only the network is batched over members. Everything around it works row by row on the flat
    batch, so the same rules, heads and learners serve one agent and many. With several members,
    each weight gains a leading axis; a lone member is called directly.
    """

    def __init__(self, members: Sequence[nn.Module]) -> None:
        super().__init__()
        self.size = len(members)
        self.network: Any = members[0]
        if self.size > 1:
            states = [member.state_dict() for member in members]
            stacked = {name: torch.stack([state[name] for state in states]) for name in states[0]}
            for name, tensor in self.network.state_dict(keep_vars=True).items():
                tensor.data = stacked[name]

    def forward(self, inputs: Inputs) -> Tensor:
        if self.size == 1:
            return self.network(inputs)
        if isinstance(inputs, dict):
            blocks: Inputs = {
                key: part.unflatten(0, (self.size, -1)) for key, part in inputs.items()
            }
        else:
            blocks = inputs.unflatten(0, (self.size, -1))
        weights = self.network.state_dict(keep_vars=True)
        return vmap(self._one_member, randomness="different")(weights, blocks).flatten(0, 1)

    def _one_member(self, weights: Weights, inputs: Inputs) -> Tensor:
        return functional_call(self.network, weights, (inputs,), tie_weights=False)

    def values(self, inputs: Inputs) -> ActionValues:
        return ActionValues(self.network.head, self.forward(inputs))

    def view(self, noisy: bool = True) -> "Population":
        """These very weights in evaluation mode, so that nobody has to switch modes to and fro.

        Without `noisy`, each layer that has a `noisy` flag gives its noise-free answer.
        """
        shared = {id(tensor): tensor for tensor in (*self.parameters(), *self.buffers())}
        view = copy.deepcopy(self, shared).eval()
        for module in view.modules():
            if hasattr(module, "noisy"):
                module.noisy = noisy  # type: ignore[assignment]
        return view

    def weights(self, member: int) -> Weights:
        """A copy of one member's state dict, on the CPU."""
        state = self.network.state_dict()
        return {
            name: (tensor if self.size == 1 else tensor[member]).to("cpu", copy=True)
            for name, tensor in state.items()
        }
