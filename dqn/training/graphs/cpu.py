"""The CPU's counterpart of a CUDA graph: a function's kernels, called again on the same memory.

A small network spends most of an update in Python, modules, autograd and views. A launch has none
of these. It runs the function's kernels, or cheaper ones that give the same bits, and skips those
that would only write a constant again.
"""

import contextlib
import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map_only

from dqn.common.hardware import usable_cores
from dqn.training.graphs.parallel import Kernel, ParallelLaunch
from dqn.training.graphs.trace import Trace, address

aten = torch.ops.aten
_ONLY_ALLOCATE = (
    *(aten.empty, aten.empty_like, aten.empty_strided),
    *(aten.new_empty, aten.new_empty_strided),
)
_FILL = (
    *(aten.ones_like, aten.zeros_like, aten.full_like, aten.new_zeros),
    *(aten.scalar_tensor, aten.arange),
)
# Torch's own functions reach the same kernels, and read their arguments in half the time.
_DIRECT: dict[Any, Callable[..., Any]] = {
    aten.add.Tensor: torch.add,
    aten.sub.Tensor: torch.sub,
    aten.mul.Tensor: torch.mul,
    aten.div.Tensor: torch.div,
    aten.addcmul.default: torch.addcmul,
    aten.addmm.default: torch.addmm,
    aten.mm.default: torch.mm,
    aten.bmm.default: torch.bmm,
    aten.mean.dim: torch.mean,
    aten.sum.dim_IntList: torch.sum,
    aten.where.self: torch.where,
    aten.clamp.default: torch.clamp,
    aten.take.default: torch.take,
    aten.gather.default: torch.gather,
    aten.index_select.default: torch.index_select,
}
# A tensor that is given as `out` answers these.
_TENSOR_OPTIONS = ("dtype", "layout", "device", "pin_memory")
# In bytes for each call. Beyond this the arithmetic outweighs Python, and keeping every tensor
# would only crowd the cache.
_MOST_ALLOCATED = 128 << 20
# In bytes for a call, and for its mean kernel. Smaller ones are over before another thread wakes.
_LEAST_FOR_TWO_THREADS, _LEAST_PER_KERNEL = 8 << 20, 64 << 10
_LEAST_TO_HALVE = 1 << 17  # numbers in a tensor
_GENERATOR, _INTERPRETER = -1, -2  # stand for the memory of the random generator, and of Python


class CpuRecorder:
    device = torch.device("cpu")
    tolerance = 0.0

    def pays(self, trace: Trace) -> bool:
        return trace.allocated <= _MOST_ALLOCATED

    def trace(self, last: bool) -> Trace:
        return _Recording() if last else Trace(self.device)

    def eager(self) -> contextlib.AbstractContextManager[object]:
        return contextlib.nullcontext()

    def capture(self, function: Callable[[], None], trace: Trace) -> Callable[[], None]:
        assert isinstance(trace, _Recording)
        trace.fold_constants()
        has_a_core_to_spare = torch.get_num_threads() == 1 and usable_cores() > 1
        least = max(_LEAST_FOR_TWO_THREADS, _LEAST_PER_KERNEL * len(trace.kernels))
        if has_a_core_to_spare and trace.allocated >= least:
            return ParallelLaunch(trace.kernels)
        return functools.partial(_launch, [kernel.run for kernel in trace.kernels])


def _launch(calls: list[Callable[[], Any]]) -> None:
    with torch.inference_mode():
        for call in calls:
            call()


class _Recording(Trace):
    """Records the operations of a `with` block as they run. It keeps every tensor that they use."""

    def __init__(self) -> None:
        super().__init__(torch.device("cpu"))
        self.kernels: list[Kernel] = []
        # For each kernel: the memory that it reads, if nothing else decides its result, and makes.
        self._sources: list[tuple[set[int] | None, set[int]]] = []
        self._overwritten: set[int] = set()

    def fold_constants(self) -> None:
        """Drop the kernels that would only write again what is there, such as autograd's ones."""
        constant: set[int] = set()
        kernels, self.kernels = self.kernels, []
        for kernel, (reads, makes) in zip(kernels, self._sources, strict=True):
            if reads is not None and reads <= constant and not makes & self._overwritten:
                constant |= makes
            else:
                self.kernels.append(kernel)

    def note(self, func: Any, args: Any, kwargs: dict[str, Any], result: Any) -> None:
        super().note(func, args, kwargs, result)
        if torch.Tag.inplace_view in func.tags or func.overloadpacket in _ONLY_ALLOCATE:
            return
        # Aliases, which keep their shapes even if the originals are later reshaped in place.
        args, kwargs, result = tree_map_only(Tensor, Tensor.detach, (args, kwargs, result))
        given, changed = _memory_of((args, kwargs)), _changed_by(func, args, kwargs)
        if func._schema.is_mutable:
            run, halves = _in_place(func, args, kwargs), _halves(func, args, kwargs)
            self.kernels.append(Kernel(run, given, changed, halves))
            self._sources.append((None, set()))
            self._overwritten |= given
        # A view needs no repeating, as it still shows the same memory.
        elif _memory_of(result) - given:
            for part, own_args in _independent_parts(result, func, args):
                run, made = _writing_into(part, func, own_args, kwargs), _memory_of(part)
                self.kernels.append(Kernel(run, _memory_of((own_args, kwargs)), changed | made))
                reads = set() if func.overloadpacket in _FILL else given
                foldable = func.overloadpacket in (*_FILL, aten.div, aten.mul)
                self._sources.append((reads if foldable else None, made))


def _changed_by(func: Any, args: Any, kwargs: dict[str, Any]) -> set[int]:
    """The memory, of what was there before, that a call may write to."""
    # Batch norm updates its running statistics without saying so, and others' operations may too.
    if "batch_norm" in func.__name__ or func.namespace not in ("aten", "mkldnn", "dqn"):
        return _memory_of((args, kwargs)) | {_GENERATOR}
    arguments = func._schema.arguments
    values = dict(zip((argument.name for argument in arguments), args, strict=False)) | kwargs
    changed = _memory_of([values.get(argument.name) for argument in arguments if argument.is_write])
    if func.namespace == "dqn":  # Two calls of Python at once would only fight over the GIL.
        return changed | {_INTERPRETER}
    return changed | {_GENERATOR} if torch.Tag.nondeterministic_seeded in func.tags else changed


def _independent_parts(result: Any, func: Any, args: Any) -> list[tuple[Any, Any]]:
    """Results, and the arguments that give them. Earlier layers need not wait for a weight's."""
    if func is aten._foreach_norm.Scalar and any(x.numel() >= _LEAST_TO_HALVE for x in args[0]):
        groups: dict[int, list[int]] = {}  # each large tensor alone, and the small ones together
        for index, x in enumerate(args[0]):
            groups.setdefault(index if x.numel() >= _LEAST_TO_HALVE else -1, []).append(index)
        return [
            ([result[i] for i in group], ([args[0][i] for i in group], *args[1:]))
            for group in groups.values()
        ]
    if func is not aten.convolution_backward.default or not all(args[-1][:2]):
        return [(result, args)]
    for_input = (result[0], None, None), (*args[:-1], [True, False, False])
    return [for_input, ((None, *result[1:]), (*args[:-1], [False, *args[-1][1:]]))]


def _in_place(func: Any, args: Any, kwargs: dict[str, Any]) -> Callable[[], Any]:
    """A call of `func`. Turning a number into a tensor can cost more than a small kernel does."""
    if func is aten._foreach_add_.Scalar and all(x.dtype == torch.float32 for x in args[0]):
        number = torch.tensor(args[1], dtype=torch.float32)
        func, args = aten._foreach_add_.List, (args[0], [number] * len(args[0]))
    elif func is aten.mul_.Tensor and type(args[1]) is float and args[0].dtype == torch.float32:
        args = args[0], torch.tensor(args[1], dtype=torch.float32)
    return functools.partial(func._op, *args, **kwargs)


def _halves(func: Any, args: Any, kwargs: dict[str, Any]) -> list[Callable[[], Any]]:
    """Two calls that share out an elementwise step on all the weights, if that is a large one."""
    if func.overloadpacket not in (aten._fused_adam_, aten._fused_adamw_, aten._foreach_mul_):
        return []
    lists = [place for place, value in enumerate(args) if isinstance(value, list) and value]
    shares: list[list[Any]] = [[], []]
    for tensors in zip(*(args[place] for place in lists), strict=True):
        # A cut between whole vectors leaves each number with the instructions that it had.
        rows = len(tensors[0]) // 128 * 64 if tensors[0].numel() >= _LEAST_TO_HALVE else 0
        alike = (torch.is_tensor(x) and x.shape in ((), tensors[0].shape) for x in tensors)
        if rows and all(alike) and all(x.is_contiguous() for x in tensors):
            for share, half in zip(shares, (slice(rows), slice(rows, None)), strict=True):
                share.append([x[half] if x.ndim else x for x in tensors])
        else:
            shares[0].append(tensors)
    calls = []
    for share in shares if shares[1] else []:
        own = dict(zip(lists, map(list, zip(*share, strict=True)), strict=True))
        calls.append(_in_place(func, [own.get(i, value) for i, value in enumerate(args)], kwargs))
    return calls


def _memory_of(tree: Any) -> set[int]:
    return {address(x) for x in tree_leaves(tree) if isinstance(x, Tensor)}


def _writing_into(result: Any, func: Any, args: Any, kwargs: dict[str, Any]) -> Callable[[], Any]:
    """A call that leaves in `result` what `func` would return."""
    if func.overloadpacket in (aten._to_copy, aten.clone):
        return functools.partial(result.copy_, args[0])
    if func is aten.relu.default:  # which is this, and has no `out` of its own
        return functools.partial(torch.clamp_min, args[0], 0, out=result)
    if func in _DIRECT:
        return functools.partial(_DIRECT[func], *args, **kwargs, out=result)
    outputs = [result] if isinstance(result, Tensor) else list(result)
    variant = _out_variant(func)
    if variant is not None and all(output is not None for output in outputs):
        names = [argument.name for argument in variant._schema.arguments]
        options = {name: value for name, value in kwargs.items() if name in names}
        options |= dict(zip(names[-len(outputs) :], outputs, strict=True))
        return functools.partial(variant._op, *args, **options)
    compute = functools.partial(func._op, *args, **kwargs)
    if isinstance(result, Tensor):
        return lambda: result.copy_(compute())

    def copy_each() -> None:
        for kept, new in zip(outputs, compute(), strict=True):
            if kept is not None:
                kept.copy_(new)

    return copy_each


@functools.cache
def _out_variant(func: Any) -> Any:
    """The overload of `func` that writes into given tensors, if it has a kernel of its own."""

    def inputs(overload: Any, without: tuple[str, ...] = ()) -> list[tuple[str, str]]:
        arguments = overload._schema.arguments
        return [(a.name, str(a.type)) for a in arguments if not (a.is_out or a.name in without)]

    packet = func.overloadpacket
    for variant in (getattr(packet, name) for name in packet.overloads()):
        writes = [str(a.type) for a in variant._schema.arguments if a.is_out]
        if (
            set(writes) == {"Tensor"}
            and torch.Tag.generated not in variant.tags
            and inputs(variant) in (inputs(func), inputs(func, _TENSOR_OPTIONS))
        ):
            return variant
    return None
