"""Captures a function of fixed shapes as a CUDA graph."""

import contextlib
import gc
from collections.abc import Callable, Iterator

import torch

from dqn.common.errors import first_line
from dqn.training.graphs.trace import CannotCapture, Trace


class CudaRecorder:
    # Kernels that add atomically differ from run to run, and Adam magnifies that where a gradient
    # is near zero. A step that was skipped, or made on other data, is off by its whole size.
    tolerance = 0.05

    def __init__(self, device: torch.device) -> None:
        self.device, self._stream = device, torch.cuda.Stream(device)

    def pays(self, trace: Trace) -> bool:
        return True

    def trace(self, last: bool) -> Trace:
        return Trace(self.device)

    @contextlib.contextmanager
    def eager(self) -> Iterator[None]:
        # Work that precedes a capture must be on a side stream, as the capture will be.
        main = torch.cuda.current_stream(self.device)
        self._stream.wait_stream(main)
        try:
            with torch.cuda.stream(self._stream):
                yield
        finally:
            main.wait_stream(self._stream)

    def capture(self, function: Callable[[], None], trace: Trace) -> Callable[[], None]:
        gc.collect()  # Freeing an earlier run's graph in mid-capture would spoil this one.
        graph, main = torch.cuda.CUDAGraph(), torch.cuda.current_stream(self.device)
        used = (value for _, arguments in trace.calls for value in arguments)
        try:
            # Only the default generator is known to a graph without this.
            for generator in (each for each in used if isinstance(each, torch.Generator)):
                graph.register_generator_state(generator)
            # Other threads, such as a logger's or a simulator's, may go on using the GPU.
            with torch.cuda.graph(graph, stream=self._stream, capture_error_mode="thread_local"):
                function()
        except RuntimeError as error:
            # A failed capture leaves its stream current.
            torch.cuda.set_stream(main)
            self._release_generator()
            raise CannotCapture(first_line(error.__context__ or error)) from None
        return graph.replay

    def _release_generator(self) -> None:
        """After a failed capture, older torch refuses every draw until one has ended well."""
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.stream(self._stream):
            graph.capture_begin()
            torch.zeros(1, device=self.device)  # An empty graph would draw a warning.
            graph.capture_end()
