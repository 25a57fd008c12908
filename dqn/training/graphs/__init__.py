"""Runs acting and updating as graphs: recorded once, then launched without their Python."""

from collections.abc import Callable, Iterable

import torch

from dqn.training.graphs.cpu import CpuGraphed
from dqn.training.graphs.cuda import CudaGraphed


def graphed(
    function: Callable[[], None],
    name: str,
    parts: Callable[[], Iterable[object]],
    device: torch.device,
    say: Callable[[str], None],
) -> Callable[[], None]:
    """`function`, as a graph where that is safe. `parts` gives the objects whose Python it runs."""
    if device.type == "cuda":
        return CudaGraphed(function, name, device, say)
    return CpuGraphed(function) if device.type == "cpu" else function
