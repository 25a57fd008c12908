"""The `meta` device stands in for a GPU: it holds no numbers, but shows where each tensor lives."""

import sys

import pytest
import torch
from harness import TINY, settings
from parts import BRIEF, brief, label
from scripted import Pictures, counting
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from dqn.acting import QFunction
from dqn.config.building.build import build_learner
from dqn.config.building.parts import build_env
from dqn.envs import Envs, GymEnv
from dqn.targets import Online
from dqn.training.evaluation import Cap, Greedy, evaluate
from dqn.training.graphs.trace import Trace, obstacle_to_capture
from dqn.training.loop import Loop

aten = torch.ops.aten
META, CPU = torch.device("meta"), torch.device("cpu")
GROUPS = ("torso", "head", "target", "replay", "exploration", "optimizer", "n_step", "seeds")
MIXES = [
    dict(zip(GROUPS, choices, strict=True))
    for choices in [
        ("small", "categorical", "double", "prioritized", "noisy", "adam", 3, 1),
        ("small", "implicit", "munchausen", "rank", "persistent", "adam", 1, 2),
        ("linear", "quantile", "expected_sarsa", "none", "boltzmann", "nature_rmsprop", 1, 1),
    ]
]


def layout(tensor):
    return tuple(pair for pair in zip(tensor.shape, tensor.stride(), strict=True) if pair[0] > 1)


class OneDeviceAtATime(TorchDispatchMode):
    """Stricter than meta's own kernels. Whatever is read back to the host reads as zeros."""

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if func is aten._to_copy.default and args[0].is_meta and kwargs.get("device") == CPU:
            return torch.zeros(args[0].shape, dtype=kwargs.get("dtype") or args[0].dtype)
        devices = {x.device for x in tree_leaves((args, kwargs)) if torch.is_tensor(x)}
        assert len(devices) < 2 or func is aten.copy_.default, f"{func} mixes devices"
        if func is aten._fused_adam_.tensor_lr:
            # Meta has no such kernel. CUDA's needs gradients and averages laid out as weights are.
            assert all(len(set(map(layout, group))) == 1 for group in zip(*args[:4], strict=True))
            return None
        return func(*args, **kwargs)


class AnyAction(Pictures):
    def step(self, action):
        return super().step(self.mask.argmax())


def pictures():
    return GymEnv(AnyAction, frame_stack=2, action_mask=True, workers=0)


@pytest.fixture(params=[META, CPU], ids=["ring on the device", "ring on the host"])
def check(request, monkeypatch):
    monkeypatch.setattr("dqn.replay.storage.ring.place", lambda *_: request.param)
    monkeypatch.setattr(sys.modules["torch.optim.adam"], "_device_dtype_check_for_fused", id)

    def check(config, spec):
        envs = Envs(spec, config.num_envs, range(config.seeds))
        with OneDeviceAtATime():
            learner = build_learner(config, envs.spaces, META)
            loop = Loop(envs, learner, config.total_steps)
            while not learner.updates:
                loop.tick()
            for function in (
                (loop.playing.actor.choose, learner.update) if request.param == META else ()
            ):
                with Trace(META) as first:
                    function()
                loop.tick()  # The schedules move on.
                with Trace(META) as second:
                    function()
                assert obstacle_to_capture(first, second) is None
            q_function = QFunction(learner.encoder, learner.network.view(noisy=False))
            assert evaluate(Greedy(q_function, META), envs, (1,), 1, Cap(1))[0].lengths == [1]
        return learner

    return check


@pytest.mark.slow
@pytest.mark.parametrize("choices", MIXES, ids=label)
def test_a_deep_learner_keeps_its_tensors_together(check, choices):
    check(brief(**choices, augmentation="random_shift").changed(total_steps=100), pictures())


def test_pqn_keeps_its_tensors_together(check):
    config = settings(*TINY, "learner=pqn", "learner.rollout_steps=4", "torso=linear")
    check(config.changed(**BRIEF), pictures())


def test_a_table_keeps_its_tensors_together(check):
    config = settings(*TINY, "env=taxi", "target=double", "learner.visit_power=1")
    check(config.changed(**BRIEF), build_env(config))


class ScaledRule(nn.Module, Online):
    def __init__(self):
        super().__init__()
        self.scale = nn.Buffer(torch.ones(1))

    def forward(self, batch, estimates):
        return self.bootstrap(batch, estimates).backed_up(batch.reward * self.scale, batch.discount)


class Drift(nn.Module):
    def __init__(self):
        super().__init__()
        self.offset = nn.Buffer(torch.zeros(1))

    def forward(self, inputs):
        return inputs + self.offset.add_(0.01)


def test_own_parts_with_buffers_are_moved_and_saved(check):
    own = {"target": ScaledRule, "augmentation": Drift}
    nodes = {key: {"_target_": f"{__name__}.{part.__name__}"} for key, part in own.items()}
    learner = check(brief().changed(**nodes), counting(5))
    assert {"rule", "augmentation"} <= set(learner.parts())
