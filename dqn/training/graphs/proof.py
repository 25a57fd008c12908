"""Takes an eager step back, to see whether a graph makes the same step from the same state."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves

from dqn.common.errors import first_line
from dqn.training.graphs.trace import Trace, address

aten = torch.ops.aten
# Memory up to this size is kept whole, even if it is only read: batch norm, for one, changes its
# statistics without saying so. Of a larger one, such as a replay's frames, only what is written.
MOST_BYTES_KEPT_WHOLE = 16 << 20
_ROW_WRITES = (aten.index_copy_, aten.index_add_, aten.index_fill_)
_SCATTERS = (aten.scatter_, aten.scatter_add_, aten.scatter_reduce_)
_ROUNDING = 1e-6


class _Region(NamedTuple):
    """Some of the state. `read` gives a copy of it."""

    read: Callable[[], Tensor]
    write: Callable[[Tensor], object]


class UndoLog(Trace):
    """A trace that also keeps what its call overwrites, in tensors and in random generators.

    Args:
        device: Where the call's tensors are.
        shared: Other threads may change what the call only reads, and draw from torch's generator.
            So that is not taken back, unless the call itself draws.
    """

    def __init__(self, device: torch.device, shared: bool = False) -> None:
        super().__init__(device)
        self._shared = shared
        self._regions: list[_Region] = []
        self._before: list[Tensor] = []
        self._whole: set[int] = set()
        if not shared:
            self._keep_generators()

    def _keep_generators(self) -> None:
        self._keep(_Region(torch.get_rng_state, torch.set_rng_state))
        if (device := self.device).type == "cuda":
            write = functools.partial(torch.cuda.set_rng_state, device=device)
            self._keep(_Region(functools.partial(torch.cuda.get_rng_state, device), write))

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        names = (argument.name for argument in func._schema.arguments)
        given = dict(zip(names, args, strict=False)) | (kwargs or {})
        if self._shared and torch.Tag.nondeterministic_seeded in func.tags:
            self._keep_generators()
        for argument in func._schema.arguments:
            written = argument.alias_info is not None and argument.alias_info.is_write
            for value in tree_leaves(given.get(argument.name)):
                if isinstance(value, torch.Generator):
                    self._keep(_Region(value.get_state, value.set_state))
                elif isinstance(value, Tensor) and (written or not self._shared):
                    self._keep_tensor(value, func if written else None, args)
        return super().__torch_dispatch__(func, types, args, kwargs)

    def _keep_tensor(self, tensor: Tensor, writer: Any, args: Any) -> None:
        if (where := address(tensor)) in self._made or where in self._whole:
            return
        if (storage := tensor.untyped_storage()).nbytes() <= MOST_BYTES_KEPT_WHOLE:
            self._whole.add(where)
            flat = torch.empty(0, dtype=tensor.dtype, device=tensor.device).set_(storage)
            self._keep(_Region(flat.clone, flat.copy_))
        elif writer is not None:
            self._keep(_written_region(writer.overloadpacket, tensor.detach(), args))

    def _keep(self, region: _Region) -> None:
        self._regions.append(region)
        self._before.append(region.read())

    @torch.no_grad()
    def disproves(self, launch: Callable[[], None], tolerance: float) -> str | None:
        """Why `launch` cannot stand in for the call, if it cannot. The call's own result stays."""
        eager = [region.read() for region in self._regions]
        try:
            self._write(self._before)
            start = [region.read() for region in self._regions]
            launch()
            for region, before, expected in zip(self._regions, start, eager, strict=True):
                if not agrees(region.read(), expected, before, tolerance):
                    return "its graph did not give the result of an eager step"
        except (RuntimeError, IndexError) as error:
            return f"its graph failed ({first_line(error)})"
        finally:
            self._write(eager)
        return None

    def _write(self, values: list[Tensor]) -> None:
        # Backwards, so that a place which was written twice ends with its earliest value.
        for region, value in reversed(list(zip(self._regions, values, strict=True))):
            region.write(value)


def agrees(actual: Tensor, expected: Tensor, before: Tensor, tolerance: float) -> bool:
    """Whether `actual` is `expected`, give or take `tolerance` times the change from `before`."""
    if bool(((actual == expected) | (actual.isnan() & expected.isnan())).all()):
        return True
    if not tolerance:
        return False
    exact = not expected.is_floating_point()
    actual, expected, before = (x.double().nan_to_num(0, 0, 0) for x in (actual, expected, before))
    rounding = 0 if exact else _ROUNDING * (expected.norm() + expected.numel() ** 0.5)
    return bool((actual - expected).norm() <= tolerance * (expected - before).norm() + rounding)


def _written_region(operation: Any, tensor: Tensor, args: Any) -> _Region:
    """The part of `tensor` that `operation(*args)` is about to change."""
    if operation in _ROW_WRITES:
        rows = args[1], args[2].to(torch.int64, copy=True)
        return _Region(lambda: tensor.index_select(*rows), lambda x: tensor.index_copy_(*rows, x))
    if operation in _SCATTERS:
        cells = args[1], args[2].clone()
        return _Region(lambda: tensor.gather(*cells), lambda x: tensor.scatter_(*cells, x))
    if operation is aten.index_put_:
        at = [index if index is None else index.clone() for index in args[1]]
        return _Region(lambda: aten.index(tensor, at), lambda x: aten.index_put_(tensor, at, x))
    return _Region(tensor.clone, tensor.copy_)
