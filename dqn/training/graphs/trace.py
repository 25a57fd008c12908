"""Watches a function's tensor operations, to tell whether a graph could stand in for it."""

from typing import Any, Self

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

aten = torch.ops.aten
_INDEXING = (aten.index, aten.index_put, aten.index_put_)


class CannotCapture(Exception):
    """The message says why, to follow a colon."""


def address(tensor: Tensor) -> int:
    """Of the memory that `tensor` is a view of."""
    return tensor.untyped_storage().data_ptr() if tensor.layout == torch.strided else 0


class Trace(TorchDispatchMode):
    """Notes each operation with its shapes and constants, and what a graph could not repeat."""

    watching = 0  # how many traces are open

    def __init__(self, device: torch.device) -> None:
        super().__init__()
        self.device = device
        self.calls: list[tuple[str, list[Any]]] = []
        self.obstacle: str | None = None
        self.allocated = 0  # bytes
        self.inputs: set[int] = set()  # addresses of the memory that was there before the call
        self._made = {0}  # and of the rest; 0 stands for none

    def __enter__(self) -> Self:
        super().__enter__()
        Trace.watching += 1
        return self

    def __exit__(self, *error: Any) -> None:
        Trace.watching -= 1
        super().__exit__(*error)

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # Guarding against the compiler would import it, which takes seconds.

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        if func.namespace != "profiler":
            self.note(func, args, kwargs or {}, result)
        return result

    def note(self, func: Any, args: Any, kwargs: dict[str, Any], result: Any) -> None:
        inputs = tree_leaves((args, kwargs))
        self.calls.append((str(func), [x.shape if torch.is_tensor(x) else x for x in inputs]))
        outputs = [x for x in tree_leaves(result) if isinstance(x, Tensor)]
        tensors = [x for x in inputs if isinstance(x, Tensor)] + outputs
        self.obstacle = self.obstacle or self._obstacle(func, args, tensors)
        given = {address(x) for x in inputs if isinstance(x, Tensor)}
        self.inputs |= given - self._made
        self._made |= set(map(address, outputs)) - given
        if not (func.is_view or func._schema.is_mutable):
            self.allocated += sum(output.nbytes for output in outputs)

    def _obstacle(self, func: Any, args: Any, tensors: list[Tensor]) -> str | None:
        if torch.Tag.data_dependent_output in func.tags:
            return "it reads a value back to the host, as .item() or `if tensor` does"
        if func.overloadpacket in _INDEXING:
            if any(index is not None and index.dtype == torch.bool for index in args[1]):
                return "it indexes with a mask, so its shapes depend on the data"
        elif torch.Tag.dynamic_output_shape in func.tags:
            return f"the shape that {func} returns depends on the data"
        if any(tensor.layout != torch.strided for tensor in tensors):
            return f"{func} uses a sparse tensor"
        if func is aten.lift_fresh.default:
            return "it makes a tensor from data on the host"
        # An empty tensor holds nothing that could go stale.
        if any(tensor.device.type != self.device.type and tensor.numel() for tensor in tensors):
            return f"{func} uses a tensor in host memory"
        return None


def obstacle_to_capture(first: Trace, second: Trace) -> str | None:
    """Why a graph would not do what these two calls of one function did, if it would not."""
    if first.obstacle or second.obstacle:
        return first.obstacle or second.obstacle
    if first.calls != second.calls:
        return "its operations, shapes or Python numbers change from call to call"
    if first.inputs != second.inputs:
        return "it replaces a tensor from call to call, where a graph needs it changed in place"
    return None
