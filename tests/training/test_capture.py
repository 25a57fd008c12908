"""A trace on a CPU shows what could not be a graph. `test_cpu_graphs.py` tries whole agents."""

import pytest
import torch

from dqn.training.graphs.trace import Trace, obstacle_to_capture

CPU = torch.device("cpu")


def traced(function):
    with Trace(CPU) as trace:
        function()
    return trace


def counter():
    counter.calls = getattr(counter, "calls", 0) + 1
    return counter.calls


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (lambda x: x.sum().item(), "reads a value back"),
        (lambda x: x if x.any() else None, "reads a value back"),
        (lambda x: x[x > 0], "indexes with a mask"),
        (lambda x: x.nonzero(), "depends on the data"),
        (lambda x: x + torch.tensor([1.0]), "data on the host"),
        (lambda x: x * counter(), "change from call to call"),
    ],
)
def test_what_a_graph_would_get_wrong_is_noticed(function, reason):
    x = torch.ones(3)
    assert reason in obstacle_to_capture(*(traced(lambda: function(x)) for _ in range(2)))
