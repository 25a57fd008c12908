"""Runs acting and updating as graphs: recorded once, then launched without their Python."""

from collections.abc import Callable, Iterable

import torch

from dqn.training.graphs.cpu import CpuRecorder
from dqn.training.graphs.cuda import CudaRecorder
from dqn.training.graphs.runner import Graphed

__all__ = ["Graphed", "graphed"]


def graphed(
    function: Callable[[], None],
    name: str,
    parts: Callable[[], Iterable[object]],
    device: torch.device,
    say: Callable[[str], None],
) -> Callable[[], None]:
    """`function`, as a graph where that is safe.

    Args:
        function: Works in place on tensors of fixed shapes, and reads none of them on the host.
        name: What to call it in a message, such as "The update".
        parts: Gives every object whose Python `function` runs. Modules are searched through.
        device: Where its tensors are.
        say: Gets one line if it has to run eagerly.
    """
    if device.type == "cuda":
        return Graphed(function, name, parts, CudaRecorder(device), say)
    if device.type == "cpu":
        return Graphed(function, name, parts, CpuRecorder(), say)
    return function
