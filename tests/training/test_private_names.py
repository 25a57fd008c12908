"""A release of torch may take a private name away. The plain path then gives the same results."""

import sys
import types

import pytest
import torch
from harness import TINY, settings

from dqn.config.building.build import build_loop
from dqn.config.building.parts import build_env
from dqn.envs import Envs
from dqn.networks.torsos import kernels
from dqn.training.graphs import support
from dqn.training.precision import usable_precision

CPU = torch.device("cpu")


class Without:
    """As `namespace`, which makes its operators on demand, but for one name."""

    def __init__(self, namespace, name):
        self._namespace, self._name = namespace, name

    def __getattr__(self, name):
        if name == self._name:
            raise AttributeError(name)
        return getattr(self._namespace, name)


@pytest.mark.parametrize("name", ["_are_functorch_transforms_active", "_linear_pointwise"])
def test_a_large_layer_computes_without_the_name(name, monkeypatch):
    layer, rows = torch.nn.Linear(300, 200), torch.randn(40, 300)
    expected = layer(rows)
    monkeypatch.setattr(kernels, "_ONEDNN_IS_FASTER", True)
    monkeypatch.delattr(torch._C, name, raising=False)
    monkeypatch.setattr(torch.ops, "mkldnn", Without(torch.ops.mkldnn, name))
    with kernels.fast_kernels(CPU):
        torch.testing.assert_close(layer(rows), expected)


def test_a_processor_that_cannot_be_asked_computes_in_float32(monkeypatch):
    monkeypatch.delattr(torch.cpu, "_is_avx512_bf16_supported")
    assert usable_precision("auto", CPU) == usable_precision("bfloat16", CPU) == "float32"


@pytest.mark.parametrize("name", ["_to_copy", "_global_optimizer_pre_hooks"])
def test_graphs_give_way_and_say_why(name, monkeypatch):
    def trained():
        lines = []
        config = settings(*TINY).changed(total_steps=120)
        envs = Envs(build_env(config), config.num_envs, [0])
        loop = build_loop(config, envs, CPU, say=lines.append)
        loop.run()
        return lines, list(loop.learner.network.parameters())

    nothing, expected = trained()
    # Only for us: a torch that lacked the name would not use it itself.
    modules = {key: Without(sys.modules[key], name) for key in support.GLOBAL_HOOKS}
    monkeypatch.setattr(support, "sys", types.SimpleNamespace(modules=modules))
    monkeypatch.setattr(torch.ops, "aten", Without(torch.ops.aten, name))
    lines, weights = trained()
    assert not nothing and lines and all(f"torch has no {name}" in line for line in lines)
    assert all(map(torch.equal, weights, expected))
