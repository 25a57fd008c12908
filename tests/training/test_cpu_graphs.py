"""A CPU graph must change nothing but the speed."""

import pytest
import torch
from harness import TINY, settings
from parts import brief, every_pair, label, on_small_pictures, options
from scripted import pictures
from torch import nn

from dqn.config.building.build import build_loop
from dqn.config.building.parts import build_env
from dqn.envs import Envs
from dqn.targets import Network
from dqn.training.graphs import cpu as cpu_graph
from dqn.training.graphs import graphed
from dqn.training.graphs.runner import Graphed

GROUPS = ("head", "dueling", "target", "replay", "n_step", "exploration", "augmentation", "seeds")
# Constant while the graph is recorded, and different afterwards.
LATE_CHANGE = {"start": 1.0, "end": 0.1, "after": 40, "over": 10}


def trained(config, spec=None):
    envs = Envs(spec or build_env(config), config.num_envs, range(config.seeds))
    loop = build_loop(config, envs, torch.device("cpu"))
    loop.run()
    return loop


def graphed_like_eager(config, spec=None):
    """Whether acting and updating were captured, once the outcome is known to be the eager one."""
    outcomes = []
    for graphs in (False, True):
        loop = trained(config.changed(cpu_graphs=graphs), spec)
        outcomes.append((loop.learner.state_dict(), loop.learner.averages.pop()))
        outcomes[-1] += (torch.get_rng_state(),)
    assert loop.learner.updates > 8
    torch.testing.assert_close(*outcomes, atol=0, rtol=0)
    return loop.playing.actor.choose.captured and getattr(loop._update, "captured", False)


@pytest.fixture
def no_reads_on_the_host(monkeypatch):
    """A CUDA graph allows none, and a trace cannot see these two, which pass by the dispatcher."""

    def refuse(*arguments, **options):
        raise AssertionError("a tensor was read on the host")

    def watch(graph, original=Graphed._watch):
        with monkeypatch.context() as patch:
            if graph._traces:  # The first call makes the optimizer's state.
                patch.setattr(torch.Tensor, "tolist", refuse)
                patch.setattr(torch.Tensor, "numpy", refuse)
            original(graph)

    monkeypatch.setattr(Graphed, "_watch", watch)


@pytest.mark.slow
@pytest.mark.usefixtures("no_reads_on_the_host")
@pytest.mark.parametrize("choices", every_pair(*GROUPS), ids=label)
def test_any_two_parts_give_the_same_bits_in_a_graph(choices):
    config, spec = on_small_pictures(**choices)
    assert graphed_like_eager(config.changed(total_steps=60, lr_schedule=LATE_CHANGE), spec)


@pytest.mark.slow
@pytest.mark.usefixtures("no_reads_on_the_host")
@pytest.mark.parametrize("torso", options("torso"))
def test_every_torso_gives_the_same_bits_in_a_graph(torso, monkeypatch):
    monkeypatch.setattr(cpu_graph, "_MOST_ALLOCATED", 10**9)  # for the large ones
    config = brief(torso=torso).changed(total_steps=60, lr_schedule=LATE_CHANGE)
    assert graphed_like_eager(config, pictures())


@pytest.mark.slow
@pytest.mark.parametrize("optimizer", options("optimizer"))
def test_every_optimizer_follows_its_learning_rate(optimizer):
    config = brief(optimizer=optimizer).changed(total_steps=60, lr_schedule=LATE_CHANGE)
    assert graphed_like_eager(config) == (optimizer not in ("radam", "rmsprop"))  # never fused


@pytest.mark.slow
@pytest.mark.parametrize("learner", ["learner=deep", "learner=pqn learner.rollout_steps=32"])
@pytest.mark.parametrize("optimizer", ["adamw", "sgd"])
def test_an_unfused_optimizer_updates_eagerly(learner, optimizer):
    config = settings(*TINY, *learner.split(), f"optimizer={optimizer}", "+optimizer.foreach=true")
    assert not graphed_like_eager(config.changed(lr_schedule=LATE_CHANGE | {"after": 200}))


@pytest.mark.slow
@pytest.mark.parametrize(
    "overrides",
    [
        "learner=pqn learner.rollout_steps=32",
        "learner=pqn learner.rollout_steps=32 head=quantile seeds=2",
        "env=taxi target=double replay=prioritized seeds=2",
        "env=frozen_lake learner.visit_power=0.7",
        "env=taxi learner=deep",
        "target_sync=soft precision=bfloat16 stream_hidden=8",
    ],
)
def test_other_learners_give_the_same_bits_in_a_graph(overrides):
    assert graphed_like_eager(settings(*TINY, *overrides.split()))


class Counting(Network):
    calls = 0

    def bootstrap(self, batch, estimates):
        self.calls += 1
        return super().bootstrap(batch, estimates)


def test_the_python_of_a_users_own_part_runs_at_every_update():
    learner = trained(settings(*TINY, f"target._target_={__name__}.Counting")).learner
    assert learner.rule.calls == learner.updates > 8


@pytest.mark.parametrize(
    ("step", "captured"),
    [
        (lambda x: x.copy_(x.t().clone().unsqueeze_(0).mul(2).squeeze_(0)), True),
        (lambda x: x.copy_(x + torch.zeros(2, 2).add_(x)), True),
        (lambda x: x.mul_(nn.functional.pad(x, (1, 1)).max(1).values.sign() * 2), True),
        (lambda x: x.add_(x[0, 0].item()), False),
        (lambda x: x.mul_(2 * torch.ones(33 << 20)[0]), False),
    ],
)
def test_six_doublings_make_64(step, captured):
    x = torch.ones(2, 2)
    function = graphed(lambda: step(x), "It", list, x.device, print)
    for _ in range(6):
        function()
    assert x.tolist() == [[64, 64], [64, 64]]
    assert function.captured == captured
