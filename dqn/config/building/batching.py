"""Finds state that seeds cannot have one each of, while they train as one batch.

Only a network's forward pass runs seed by seed. A head's other methods get the rows of all seeds
at once, and a buffer that is not persistent exists only once.
"""

import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

from dqn.networks import Population, Readout
from dqn.networks.heads.return_scale import ReturnScale
from dqn.networks.population import CannotBatch


class _OffLimits(TorchFunctionMode):
    """Refuses any use of the tensors whose ids `names` holds."""

    def __init__(self, names: dict[int, str]) -> None:
        super().__init__()
        self._names = names

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        for leaf in tree_leaves((args, kwargs)):
            if name := self._names.get(id(leaf)):
                raise CannotBatch(f"the head uses its `{name}` outside `forward`")
        return func(*args, **(kwargs or {}))


@torch.no_grad()
def try_head(network: Population, inputs: Any) -> None:
    """Score the best actions on `inputs` as an update would. This changes `network`."""
    head, values = network.network.head, network.values(inputs)
    aware = (layer for layer in head.modules() if isinstance(layer, Readout | ReturnScale))
    allowed = {id(x) for layer in aware for x in layer.state_dict(keep_vars=True).values()}
    own = {id(x): name for name, x in head.state_dict(keep_vars=True).items()}
    with _OffLimits({key: name for key, name in own.items() if key not in allowed}):
        outputs = values.outputs_of(action := values.q.argmax(-1))
        target = head.update_scale(values.atoms_of(action))
        head.priority(head.loss(outputs, target), head.error(outputs, target))
        head.diagnostics(target)


@contextlib.contextmanager
def constants_stay(parts: Mapping[str, Population]) -> Iterator[None]:
    """Refuses batched `parts` whose buffers that are not persistent change within it."""
    before = _constants(parts)
    yield
    for name, (buffer, version) in _constants(parts).items():
        if name not in before or before[name][0] is not buffer or before[name][1] != version:
            raise CannotBatch(f"the buffer {name} changes, and is not persistent")


def _constants(parts: Mapping[str, Population]) -> dict[str, tuple[Tensor, int]]:
    found = {}
    for key, population in parts.items():
        module: nn.Module = population.network
        saved = module.state_dict().keys()
        for name, buffer in module.named_buffers() if population.size > 1 else ():
            if name not in saved:
                found[f"{key}.{name}".strip(".")] = buffer, buffer._version
    return found
