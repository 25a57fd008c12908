"""The networks of several independent agents, run as one batched computation."""

import copy
from collections.abc import Callable, Container, Sequence
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, nn
from torch.func import functional_call, vmap
from torch.utils._pytree import tree_flatten, tree_map

from dqn.networks.encoder import Inputs
from dqn.networks.stand_in import StandIn
from dqn.values import ActionValues

Weights = dict[str, Tensor]

# Not an attribute, which copies of a population would inherit and graphs would search.
_STAND_INS: "WeakKeyDictionary[Population, list[StandIn]]" = WeakKeyDictionary()


class CannotBatch(Exception):
    """A part cannot serve several members at once. The message says which, and why."""


class _Call(nn.Module):
    """`functional_call` can only call one module as a whole, so this holds all that take part."""

    def __init__(self, function: Callable[..., Any], modules: Sequence[nn.Module]) -> None:
        super().__init__()
        self.function, self.held = function, nn.ModuleList(modules)

    def forward(self, *arguments: Any) -> Any:
        return self.function(*arguments)


def _require_equal_constants(members: Sequence[nn.Module], saved: Container[str]) -> None:
    """Buffers that are not persistent get no axis of seeds."""
    for name, buffer in members[0].named_buffers(remove_duplicate=False):
        if name not in saved and not all(buffer.equal(m.get_buffer(name)) for m in members):
            raise CannotBatch(f"the buffer {name} differs among them, and is not persistent")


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
            _require_equal_constants(members, states[0])
            stacked = {name: torch.stack([state[name] for state in states]) for name in states[0]}
            for name, tensor in self.network.state_dict(keep_vars=True).items():
                tensor.data = stacked[name]

    def forward(self, inputs: Inputs) -> Tensor:
        return self.network(inputs) if self.size == 1 else self.call("__call__", inputs)

    def call(self, method: str | Callable[..., Any], *arguments: Any) -> Any:
        """Each member's `method` on its own rows of every tensor [B, ...] in `arguments`.

        `method` is a name, or a function that takes the member first. An argument that is itself
        a population becomes its member for the same seed.
        """
        own = self.network
        function = getattr(own, method) if isinstance(method, str) else partial(method, own)
        others = [x.network for x in arguments if isinstance(x, Population)]
        arguments = tuple(x.network if isinstance(x, Population) else x for x in arguments)
        if self.size == 1:
            return function(*arguments)
        leaves, layout = tree_flatten(arguments)
        blocks = [x.unflatten(0, (self.size, -1)) for x in leaves if isinstance(x, Tensor)]
        bound = _Call(function, [own, *others])

        def one_member(weights: Weights, tensors: list[Tensor]) -> Any:
            own = iter(tensors)
            filled = [next(own) if isinstance(x, Tensor) else x for x in leaves]
            given = dict(weights)
            result = functional_call(bound, given, layout.unflatten(filled), tie_weights=False)
            if any(given[name] is not tensor for name, tensor in weights.items()):
                raise CannotBatch("a layer assigns to a buffer, rather than changing it in place")
            return result

        results = vmap(one_member, randomness="different")(bound.state_dict(keep_vars=True), blocks)
        return tree_map(lambda x: x.flatten(0, 1) if x.ndim > 1 else x, results)

    def members(self) -> list[Any]:
        """An ordinary module for each seed. Changing its weights in place changes that seed's."""
        if self.size == 1:
            return [self.network]
        if not self.stand_ins:
            _STAND_INS[self] = [StandIn(self.network, seed) for seed in range(self.size)]
        return [stand_in.module for stand_in in self.stand_ins]

    @property
    def stand_ins(self) -> list[StandIn]:
        """Those that `members` has made, which is none for a lone member."""
        return _STAND_INS.get(self, [])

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
