"""A run evaluates in a graph only on a GPU, but the same code can record one on a CPU."""

import numpy as np
import pytest
import torch
from parts import every_pair, label, on_small_pictures

from dqn.config.building.build import build_loop
from dqn.envs import Envs
from dqn.training.evaluation.budget import Protocol
from dqn.training.evaluation.evaluator import Evaluator
from dqn.training.evaluation.graphed_q import GraphedQ


@pytest.mark.slow
@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("choices", every_pair("head", "exploration", "seeds")[::3], ids=label)
def test_it_gives_the_figures_of_an_eager_one_as_the_weights_move_on(choices, device):
    config, spec = on_small_pictures(**choices)
    config = config.changed(device=device, total_steps=24)
    envs = Envs(spec, config.num_envs, range(config.seeds))
    loop = build_loop(config, envs, torch.device(device), say=pytest.fail)
    protocol = Protocol(**config.eval.model_dump(exclude={"env", "clip_steps", "baseline"}))
    eager, graphed = (Evaluator(loop, protocol, 0.9).scorer for _ in range(2))
    eager.player = eager.q_function
    if device == "cpu":
        graphed.player = GraphedQ(graphed.q_function, loop)
    predicted = []
    for ticks in (6, 6):
        for _ in range(ticks):
            loop.tick()
        ours, wanted = graphed.measure(12)[1], eager.measure(12)[1]
        np.testing.assert_allclose(list(ours.values()), list(wanted.values()), rtol=1e-4)
        predicted.append(ours["value/predicted"])
    assert graphed.player.compute.captured
    assert predicted[0] != predicted[1]
