"""CUDA graphs of whole agents. What the two devices share is in `test_graph_safety.py`."""

import pytest
import torch
from harness import loop_of
from parts import brief, every_pair, label, options
from scripted import pictures

from dqn.training.device import using_device
from dqn.training.graphs import graphed

pytestmark = pytest.mark.gpu
CUDA = torch.device("cuda")
GROUPS = ("head", "dueling", "target", "replay", "n_step", "exploration", "augmentation", "seeds")
CHOICES = every_pair(*GROUPS)
CHOICES += [{group: option} for group in ("torso", "optimizer") for option in options(group)]


@pytest.fixture(autouse=True)
def set_up_as_for_a_run():
    with using_device(CUDA, deterministic=False):
        yield


def trained(choices, graphs, **changes):
    config = brief(**choices).changed(device="cuda", cuda_graphs=graphs, total_steps=60, **changes)
    loop = loop_of(config, pictures(), pytest.fail)
    loop.run()
    assert not graphs or (loop.playing.actor.choose.captured and loop._update.captured)
    return loop


@pytest.mark.parametrize("choices", CHOICES, ids=label)
def test_captured_updates_equal_eager_ones(choices):
    eager, captured = (trained(choices, graphs).learner for graphs in (False, True))
    torch.testing.assert_close(
        captured.network.state_dict(), eager.network.state_dict(), atol=1e-3, rtol=1e-3
    )


def test_a_graph_draws_afresh_and_follows_the_learning_rate():
    stop = {"start": 1, "end": 0, "over": 0, "after": 50}
    # A new scale of the values would change the last layer too.
    loop = trained({}, graphs=True, lr_schedule=stop, scale_values=False)
    weights = [weight.clone() for weight in loop.learner.network.parameters()]
    losses = set()
    for _ in range(5):
        loop.learner.averages.pop()
        loop._update()
        losses.add(loop.learner.averages.pop()["loss"][0])
    assert len(losses) > 1
    torch.testing.assert_close(list(loop.learner.network.parameters()), weights, atol=0, rtol=0)


def test_a_function_that_cannot_be_captured_runs_eagerly_with_one_line():
    total, lines = torch.ones(1, device=CUDA), []
    doubling = graphed(lambda: total.add_(total.item()), "It", list, CUDA, lines.append)
    for _ in range(6):
        doubling()
    assert total.item() == 64
    assert len(lines) == 1
    assert "reads a value back" in lines[0]


def test_random_draws_go_on_after_a_capture_that_failed():
    draws, lines = torch.zeros(4, device=CUDA), []

    def waits_unseen():
        draws.uniform_()
        torch.cuda.synchronize()

    function, seen = graphed(waits_unseen, "It", list, CUDA, lines.append), set()
    for _ in range(6):
        function()
        seen.add(tuple(draws.tolist()))
    assert len(seen) == 6
    assert len(lines) == 1
