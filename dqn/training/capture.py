"""Runs a function of fixed shapes as a CUDA graph, or says why it cannot."""

import gc
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

aten = torch.ops.aten
_INDEXING = (aten.index, aten.index_put, aten.index_put_)


class Trace(TorchDispatchMode):
    """Notes each operation with its shapes and constants, and what a graph could not repeat."""

    def __init__(self, device: torch.device) -> None:
        super().__init__()
        self.device = device
        self.calls: list[tuple[str, list[Any]]] = []
        self.obstacle: str | None = None

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        if func.namespace != "profiler":
            inputs = tree_leaves((args, kwargs))
            self.calls.append((str(func), [x.shape if torch.is_tensor(x) else x for x in inputs]))
            tensors = [x for x in (*inputs, *tree_leaves(result)) if isinstance(x, Tensor)]
            self.obstacle = self.obstacle or self._obstacle(func, args, tensors)
        return result

    def _obstacle(self, func: Any, args: Any, tensors: list[Tensor]) -> str | None:
        if torch.Tag.data_dependent_output in func.tags:
            return "it reads a value back to the host, as .item() or `if tensor` does"
        if func.overloadpacket in _INDEXING:
            if any(index is not None and index.dtype == torch.bool for index in args[1]):
                return "it indexes with a mask, so its shapes depend on the data"
        elif torch.Tag.dynamic_output_shape in func.tags:
            return f"the shape that {func} returns depends on the data"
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
    return None


class Captured:
    """The first three calls run eagerly and are watched; later ones replay a graph.

    Those three are real work rather than a warm-up, so capturing leaves no trace in a run.
    """

    def __init__(
        self, function: Callable[[], None], name: str, device: torch.device, say: Callable[..., Any]
    ) -> None:
        self._function, self._name, self._device, self._say = function, name, device, say
        self._stream = torch.cuda.Stream(device)
        self._traces: list[Trace] = []
        self._call: Callable[[], None] = self._watch

    def __call__(self) -> None:
        self._call()

    def _watch(self) -> None:
        # Work that precedes a capture must be on a side stream, as the capture will be.
        main = torch.cuda.current_stream(self._device)
        self._stream.wait_stream(main)
        with torch.cuda.stream(self._stream), Trace(self._device) as trace:
            self._function()
        main.wait_stream(self._stream)
        self._traces.append(trace)
        # The first call differs anyway: it makes the optimizer's state.
        if len(self._traces) == 3:
            obstacle = obstacle_to_capture(*self._traces[1:]) or self._capture()
            self._traces.clear()
            if obstacle:
                self._call = self._function
                self._say(f"{self._name} runs without a CUDA graph: {obstacle}.")

    def _capture(self) -> str | None:
        gc.collect()  # Freeing an earlier run's graph in mid-capture would spoil this one.
        graph, main = torch.cuda.CUDAGraph(), torch.cuda.current_stream(self._device)
        try:
            with torch.cuda.graph(graph, stream=self._stream):
                self._function()
        except RuntimeError as error:
            # A failed capture leaves its stream current.
            torch.cuda.set_stream(main)
            self._release_generator()
            return str(error.__context__ or error).partition("\n")[0] or repr(error)
        self._call = graph.replay
        return None

    def _release_generator(self) -> None:
        """After a failed capture, older torch refuses every draw until one has ended well."""
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.stream(self._stream):
            graph.capture_begin()
            torch.zeros(1, device=self._device)  # An empty graph would draw a warning.
            graph.capture_end()
