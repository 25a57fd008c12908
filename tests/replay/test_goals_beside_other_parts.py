"""Hindsight and the ensemble, together and with each of the other parts."""

import numpy as np
import onnxruntime
import pytest
import torch
from goal_worlds import Line
from harness import TINY, loop_of, settings

import dqn
from dqn.config.building.build import build_loop
from dqn.config.building.parts import build_env
from dqn.envs import Envs

LINE = ("env=gym", "env.id=goal_worlds:Line", "env.workers=0", "torso.hidden=[8]")
ENSEMBLE = ("exploration=ensemble", "exploration.members=3", "exploration.hidden=4")
BOTH = (*TINY, *LINE, *ENSEMBLE, "hindsight=future", "+env.kwargs.masked=true")
OTHERS = [
    ("head=logistic", "target=network", "replay=rank", "n_step=3", "cut_returns=false"),
    ("head=categorical", "target=munchausen", "replay=uniform", "seeds=2", "target_sync=soft"),
    ("head=categorical", "head.low=-9", "head.high=0", "target=online", "dueling=max"),
    ("head=quantile", "target=expected_sarsa", "replay=prioritized", "env.frame_stack=2"),
    ("head=implicit", "target=munchausen", "seeds=2", "stream_hidden=4", "n_step=2"),
    ("head.loss=huber", "head.clip_weighted=true", "replay=prioritized", "clip_rewards=true"),
    ("+losses.small._target_=goal_worlds.SmallValues", "seeds=2"),
]


def graphed_loop(config, said):
    envs = Envs(build_env(config), config.num_envs, range(config.seeds))
    return build_loop(config, envs, torch.device("cpu"), say=said.append)


def weights(loop):
    return loop.learner.network.state_dict()


@pytest.mark.slow
@pytest.mark.parametrize("others", OTHERS, ids=" ".join)
def test_both_learn_in_a_graph_as_they_do_eagerly(others):
    config, said = settings(*BOTH, "total_steps=150", *others), []
    eager = loop_of(config)
    start = {name: weight.clone() for name, weight in weights(eager).items()}
    eager.run()
    graphed = graphed_loop(config, said)
    graphed.run()
    assert not said
    assert graphed._update.captured
    torch.testing.assert_close(weights(graphed), weights(eager), rtol=0, atol=0)
    layer = "network.head.layer.weight"
    assert not torch.equal(weights(eager)[layer], start[layer])


@pytest.mark.parametrize(
    "others",
    [("memory=gru", "sequence_length=4", "burn_in=2"), ("target=sarsa", "replay=none")],
    ids=" ".join,
)
def test_the_ensemble_learns_with_parts_that_hindsight_refuses(others):
    loop = loop_of(settings(*TINY, *LINE, *ENSEMBLE, *others))
    before = loop.learner.network.network.head.layer.weight.clone()
    loop.run()
    after = loop.learner.network.network.head.layer.weight
    assert after.isfinite().all()
    assert not torch.equal(after, before)


class StopOnce(dqn.Callback):
    stopped = False

    def on_log(self, run, step, scalars):
        stop, StopOnce.stopped = not StopOnce.stopped and step >= 200, step >= 200
        return stop


def test_a_resumed_run_ends_with_the_same_weights(tmp_path):
    overrides = [*BOTH, "replay=prioritized", "replay.capacity=100", "n_step=2", "seeds=2"]
    overrides += ["log_every=50"]
    dqn.train(overrides=overrides, run_dir=tmp_path / "whole")
    dqn.train(overrides=overrides, run_dir=tmp_path / "parts", callbacks=[StopOnce()])
    policies = [tmp_path / name / "seed_1" / "policy.pt" for name in ("whole", "parts")]
    assert len({file.read_bytes() for file in policies}) == 2
    dqn.resume(tmp_path / "parts", callbacks=[])
    torch.testing.assert_close(*(torch.load(file)["weights"] for file in policies), rtol=0, atol=0)


@pytest.mark.slow
def test_the_exported_agent_gives_the_values_of_the_loaded_one(tmp_path):
    overrides = [*TINY, *LINE, *ENSEMBLE, "hindsight=future", "exploration.prior=1"]
    run = dqn.train(overrides=overrides, run_dir=tmp_path / "run")
    dqn.export(run.path, tmp_path / "agent.onnx")
    seen = Line().reset(seed=0)[0]
    session = onnxruntime.InferenceSession(tmp_path / "agent.onnx")
    given = {each.name: seen[each.name.partition(".")[2]] for each in session.get_inputs()}
    outputs = session.run(
        ["q_values"], {name: x[None].astype(np.float32) for name, x in given.items()}
    )
    np.testing.assert_allclose(outputs[0][0], dqn.load(run.path).q_values(seen), rtol=1e-4)
