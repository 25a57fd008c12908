"""Runs a function of fixed shapes as a CUDA graph, or says why it cannot."""

import gc
from collections.abc import Callable
from typing import Any

import torch

from dqn.training.graphs.trace import Trace, obstacle_to_capture


class CudaGraphed:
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
