"""A CPU shows that acting and updating could be CUDA graphs."""

import pytest
import torch
from harness import loop_of
from parts import brief, every_pair, label, options
from scripted import pictures

from dqn.training.graphs.trace import Trace, obstacle_to_capture

CPU = torch.device("cpu")
GROUPS = ("head", "dueling", "target", "replay", "n_step", "exploration", "augmentation", "seeds")
CHOICES = every_pair(*GROUPS) + [{"torso": torso} for torso in options("torso")]


def traced(function):
    with Trace(CPU) as trace:
        function()
    return trace


def refuse(*arguments, **options):
    raise AssertionError("a tensor was read on the host")


@pytest.mark.parametrize("choices", CHOICES, ids=label)
def test_acting_and_updating_have_fixed_shapes_and_read_nothing_back(choices, monkeypatch):
    loop = loop_of(brief(**choices), pictures())
    loop.run()
    traces = {"acting": [], "update": []}

    def watched(name, function):
        def call():
            with monkeypatch.context() as patch:
                # These two do not pass through the dispatcher.
                patch.setattr(torch.Tensor, "tolist", refuse)
                patch.setattr(torch.Tensor, "numpy", refuse)
                traces[name].append(traced(function))

        return call

    loop.playing.actor.choose = watched("acting", loop.playing.actor.choose)
    loop._update = watched("update", loop._update)
    while len(traces["update"]) < 2:
        loop.tick()
    for first, *_, last in traces.values():
        assert len(first.calls) > 10
        assert obstacle_to_capture(first, last) is None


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
