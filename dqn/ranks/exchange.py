"""Keeps the agent the same on all ranks."""

import itertools
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves, tree_map_only

from dqn.common.ranks import Reduce, Reduction
from dqn.learners import DeepLearner
from dqn.training.graphs.trace import Trace

# The parts of a learner that are the same everywhere. The others belong to a rank's own envs.
_SHARED = ("network", "target_network", "losses", "optimizer")

# A CPU graph repeats only what passes through torch's dispatcher, so a reduction is an operator.
_library = torch.library.Library("dqn", "FRAGMENT")
_library.define("reduce_(Tensor(a!)[] tensors, str how, Tensor(b!) count, int exchange) -> ()")
_exchanges: dict[int, "Exchange"] = {}


def _kernel(tensors: list[Tensor], how: Reduction, count: Tensor, exchange: int) -> None:
    _exchanges[exchange]._reduce_once(tensors, how, int(count.add_(1)))


_library.impl("reduce_", _kernel, "CompositeExplicitAutograd")


class Exchange:
    """Averages a learner's gradients over the ranks, and its networks' buffers along with them.

    Args:
        learner: From now on, each of its steps of descent waits for the other ranks.
        reduce: Reduces tensors of one dtype over the ranks.
    """

    def __init__(self, learner: DeepLearner, reduce: Reduce) -> None:
        self._learner, self._reduce = learner, reduce
        self._trained = learner.network, learner.losses.modules
        # Running statistics, such as batch norm's. What no checkpoint holds is a constant.
        self._statistics = [
            tensor
            for module in self._trained
            for tensor in module.state_dict(keep_vars=True).values()
            if isinstance(tensor, Tensor) and not isinstance(tensor, nn.Parameter)
            if tensor.is_floating_point()
        ]
        self._count = torch.zeros((), dtype=torch.int64)
        self._made, self._watched = 0, False
        self._kept: dict[int, list[Tensor]] = {}
        learner.optimizer.share_gradients = self._average
        _exchanges[id(self)] = self

    def close(self) -> None:
        self._learner.optimizer.share_gradients = lambda weights: None
        del _exchanges[id(self)]

    def reduce(self, tensors: list[Tensor], how: Reduction) -> None:
        """Reduce `tensors` in place, in a way that a CPU graph can record."""
        self._watched = Trace.watching > 0
        if self._watched:
            torch.ops.dqn.reduce_(tensors, how, self._count, id(self))
            self._watched = False
        else:
            self._kept.clear()
            self._reduce(tensors, how)

    def _reduce_once(self, tensors: list[Tensor], how: Reduction, number: int) -> None:
        # To prove a graph, a rank takes an update back, and with it the count, and makes it again.
        # The others may not be doing so, and so the second time it gets the results of the first.
        if number <= self._made:
            torch._foreach_copy_(tensors, self._kept[number])
            return
        self._made = number
        self._reduce(tensors, how)
        if self._watched:
            self._kept[number] = [tensor.clone() for tensor in tensors]
        else:
            self._kept.clear()

    def _average(self, weights: list[Tensor]) -> None:
        by_dtype: dict[torch.dtype, list[Tensor]] = {}
        for weight in weights:
            if (gradient := weight.grad) is None:  # Another rank's rows may have used the weight.
                gradient = torch.zeros_like(weight)
                weight.grad = gradient if weight.requires_grad else None
            by_dtype.setdefault(gradient.dtype, []).append(gradient)
        for statistic in self._statistics:
            by_dtype.setdefault(statistic.dtype, []).append(statistic)
        for tensors in by_dtype.values():
            self.reduce(tensors, "mean")

    def state(self) -> dict[str, Any]:
        """The state of the shared parts, in host memory."""
        states = {name: part.state_dict() for name, part in self._parts().items()}
        return tree_map_only(Tensor, Tensor.cpu, states)

    def load(self, state: dict[str, Any]) -> None:
        for name, part in self._parts().items():
            part.load_state_dict(state[name])

    def own_part(self, learner_state: dict[str, Any]) -> dict[str, Any]:
        """What only this rank has of the learner's state."""
        return {name: state for name, state in learner_state.items() if name not in _SHARED}

    def mark(self) -> list[Any]:
        """Something cheap that changes when a callback changes the shared parts."""
        modules = [part for part in self._parts().values() if isinstance(part, nn.Module)]
        weights: list[Tensor] = [weight for module in modules for weight in module.parameters()]
        optimizer = tree_leaves(list(self._learner.optimizer.inner.state.values()))
        tensors = itertools.chain(weights, self._statistics, optimizer)
        with torch.no_grad():  # A change through `.data` leaves the version as it was.
            norms = torch.stack(torch._foreach_norm(weights)).tolist()
        return [norms, *[(id(tensor), getattr(tensor, "_version", 0)) for tensor in tensors]]

    def _parts(self) -> dict[str, Any]:
        return {name: part for name, part in self._learner.parts().items() if name in _SHARED}
