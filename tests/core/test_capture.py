"""A CPU shows that acting and updating could be CUDA graphs; a GPU, that the graphs are right."""

import pytest
import torch
from harness import loop_of
from parts import brief, every_pair, label, options
from scripted import pictures

from dqn.training.graphs.cuda import CudaGraphed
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

    loop.actor.choose = watched("acting", loop.actor.choose)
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


def on_gpu(choices, graphs, **changes):
    lines = []
    config = brief(**choices).changed(device="cuda", cuda_graphs=graphs, total_steps=60, **changes)
    loop = loop_of(config, pictures(), lines.append)
    loop.run()
    assert lines == []
    return loop


@pytest.mark.gpu
@pytest.mark.parametrize("choices", CHOICES, ids=label)
def test_captured_updates_equal_eager_ones(choices):
    eager, captured = (on_gpu(choices, graphs).learner for graphs in (False, True))
    torch.testing.assert_close(
        captured.network.state_dict(), eager.network.state_dict(), atol=1e-3, rtol=1e-3
    )


@pytest.mark.gpu
def test_a_graph_draws_afresh_and_follows_the_learning_rate():
    loop = on_gpu({}, graphs=True, lr_schedule={"start": 1, "end": 0, "over": 0, "after": 50})
    weights = loop.learner.network.weights(0)
    losses = set()
    for _ in range(5):
        loop.learner.averages.pop()
        loop._update()
        losses.add(loop.learner.averages.pop()["loss"][0])
    assert len(losses) > 1
    torch.testing.assert_close(loop.learner.network.weights(0), weights, atol=0, rtol=0)


@pytest.mark.gpu
def test_a_function_that_cannot_be_captured_runs_eagerly_with_one_line():
    total, lines = torch.ones(1, device="cuda"), []
    doubling = CudaGraphed(lambda: total.add_(total.item()), "It", total.device, lines.append)
    for _ in range(6):
        doubling()
    assert total.item() == 64
    assert len(lines) == 1
    assert "reads a value back" in lines[0]


@pytest.mark.gpu
def test_random_draws_go_on_after_a_capture_that_failed():
    draws, lines = torch.zeros(4, device="cuda"), []

    def waits_unseen():
        draws.uniform_()
        torch.cuda.synchronize()

    function, seen = CudaGraphed(waits_unseen, "It", draws.device, lines.append), set()
    for _ in range(6):
        function()
        seen.add(tuple(draws.tolist()))
    assert len(seen) == 6
    assert len(lines) == 1
