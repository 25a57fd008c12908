"""Puts what somebody assigned to a module into the tensors that it had before.

The acting copy, the target's follower, the optimizer, graphs and the other seeds all hold on to a
network's memory. So a new tensor or layer reaches them only if its values are moved into the old.
"""

import operator
from collections.abc import Container
from itertools import chain
from typing import Any

import torch
from torch import Tensor, nn

from dqn.common.errors import UserError


def tensors_of(module: nn.Module) -> dict[str, Tensor]:
    """Its weights and buffers, by name."""
    return dict(chain(module.named_parameters(), module.named_buffers()))


def build_of(module: nn.Module) -> dict[str, str]:
    """What each layer and tensor in it is, apart from its values."""
    layers = {name: f"{type(m).__name__}({m.extra_repr()})" for name, m in module.named_modules()}
    return layers | {name: f"{x.dtype} {list(x.shape)}" for name, x in tensors_of(module).items()}


def require_same_build(old: dict[str, str], new: dict[str, str], within: str = "") -> None:
    """Refuse two results of `build_of` that differ. `within` is the name of their module."""
    for name in old | new:
        if old.get(name) != new.get(name):
            raise UserError(
                f"{f'{within}.{name}'.strip('.')} cannot change from {old.get(name, 'nothing')} to "
                f"{new.get(name, 'nothing')} during a run: a resume and the saved policy build the "
                "network from the config. A new layer must have the kind and sizes of the old. "
                "Build the network with all that it will need, and switch parts by a buffer."
            )


class Snapshot:
    """The layers and tensors of which `module` consists at this moment, and where they lie.

    Attributes:
        tensors: Its weights and buffers, by name.
    """

    def __init__(self, module: nn.Module) -> None:
        self.module, self.tensors = module, tensors_of(module)
        self._memory = [tensor.detach() for tensor in self.tensors.values()]
        tables = ((m._modules, m._parameters, m._buffers) for m in module.modules())
        self._tables: list[dict[str, Any]] = list(chain.from_iterable(tables))
        self._contents = [dict(table) for table in self._tables]
        self._views = [table.values() for table in self._tables]
        self._objects = list(chain.from_iterable(self._views))

    def is_intact(self) -> bool:
        """Whether it has changed only in place, if at all."""
        objects = list(chain.from_iterable(self._views))
        return (
            len(objects) == len(self._objects)
            and all(map(operator.is_, objects, self._objects))
            and all(map(Tensor.is_set_to, self.tensors.values(), self._memory))
        )

    def storages(self) -> set[int]:
        """The addresses of its memory."""
        return {memory.untyped_storage().data_ptr() for memory in self._memory}

    @torch.no_grad()
    def absorb(self, in_use: Container[int] = ()) -> list[str]:
        """Put the old layers and tensors back, with the new values.

        Args:
            in_use: The `storages` of all networks. A new weight that lies elsewhere is pointed at
                the old one's memory, so that whoever kept it sees it learn.

        Returns:
            The names of the tensors that had been replaced by other objects.
        """
        build, new = build_of(self.module), tensors_of(self.module)
        values = {name: tensor.clone() for name, tensor in new.items()}
        # Before any refusal, so that the run can still be saved.
        for table, content in zip(self._tables, self._contents, strict=True):
            table.clear()
            table.update(content)
        for old, memory in zip(self.tensors.values(), self._memory, strict=True):
            old.data = memory
        require_same_build(build_of(self.module), build)
        for name, old in self.tensors.items():
            old.copy_(values[name])
        replaced = [name for name, old in self.tensors.items() if new[name] is not old]
        for name in replaced:
            if isinstance(weight := new[name], nn.Parameter):
                self.tensors[name].requires_grad_(weight.requires_grad)
                if weight.untyped_storage().data_ptr() not in in_use:
                    weight.data = self.tensors[name].detach()
        return replaced
