"""Whole runs from Python: trained, stopped, resumed and loaded."""

import copy
import json
import sys

import gymnasium
import numpy as np
import pandas as pd
import pytest
import torch
from library_parts import QUICK, Counter, Guess, OwnLearner, Sines, SmallFeatures
from torch import nn

import dqn
from dqn.cli.main import main


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def cli(monkeypatch):
    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["dqn", *map(str, arguments)])
        try:
            main()
        except SystemExit as end:
            return end.code
        return 0

    return run


class Interrupt(dqn.Callback):
    def on_tick(self, run):
        if run.step >= 150:
            raise ZeroDivisionError


def test_python_and_the_command_line_train_the_same_agent(cli, capsys):
    keys = [f"{key}={value}" for key, value in QUICK.items() if key != "eval"]
    keys += [f"eval.{key}={value}" for key, value in QUICK["eval"].items()]
    keys += ["head=quantile", "replay=prioritized", "replay.alpha=0.5", "seed=3"]
    assert cli("train", "env=gym", "env.id=Acrobot-v1", *keys, "run_dir=typed") == 0
    parts = {"head": "quantile", "replay": "prioritized", "overrides": ["replay.alpha=0.5"]}
    run = dqn.train("Acrobot-v1", seed=3, **parts, **QUICK)
    assert run.summary["weights_sha256"] == dqn.Run("typed").summary["weights_sha256"]
    assert run.summary == json.loads((run.path / "summary.json").read_text())

    assert cli("resume", "typed", "total_steps=400") == 0
    longer = dqn.resume(run, total_steps=400)
    assert longer.summary["weights_sha256"] == dqn.Run("typed").summary["weights_sha256"]
    assert longer.summary["env_steps"] >= 400 > run.summary["env_steps"]
    observation = np.zeros(6, np.float32)
    assert (longer.policy.q_values(observation) == dqn.load("typed").q_values(observation)).all()
    assert (longer.policy.q_values(observation) != run.policy.q_values(observation)).any()


def test_evaluate_plays_the_episodes_of_the_command(cli, capsys):
    run = dqn.train({"id": "CartPole-v1", "frame_stack": 2}, **QUICK)
    capsys.readouterr()
    assert cli("eval", run.path, "--json", "--episodes", 7, "--seed", 5, "--max-steps", 500) == 0
    returns = dqn.evaluate(run.policy, "cartpole", episodes=7, seed=5)
    assert returns.tolist() == json.loads(capsys.readouterr().out)["returns"]
    with pytest.warns(UserWarning, match="3 of 3 episodes were stopped at max_steps=4"):
        short = dqn.evaluate(run.policy, gymnasium.make("CartPole-v1"), 3, max_steps=4)
    assert short.tolist() == [4, 4, 4]
    with pytest.raises(dqn.UserError, match=r"shape \(4,\) and 2 actions, and Acrobot-v1 has"):
        dqn.evaluate(run.policy, "Acrobot-v1")
    with pytest.raises(dqn.UserError, match="episodes=0 is impossible"):
        dqn.evaluate(run.policy, "cartpole", episodes=0)


def test_a_run_of_objects_resumes_exactly_once_they_are_passed_again(cli, capsys):
    torso = nn.Sequential(nn.Linear(2, 8), nn.Tanh())
    before = copy.deepcopy(torso.state_dict())
    parts = {"env": Guess(3.0), "torso": torso, "losses": [SmallFeatures(0.5)]}
    parts["lr_schedule"] = lambda clock: 0.5
    counter = Counter()
    whole = dqn.train(**parts, **QUICK, callbacks=[counter])
    assert counter.episodes == len(whole.episodes["return"]) > 0
    assert all(torch.equal(before[key], value) for key, value in torso.state_dict().items())
    with pytest.raises(ZeroDivisionError):
        dqn.train(**parts, **QUICK, callbacks=[Interrupt()], run_dir="cut")

    for command in (["resume"], ["eval"], ["export", "--out", "model.pt2"]):
        assert cli(*command, "cut") == 2
        assert "in Python: dqn.resume('cut', " in capsys.readouterr().err
    with pytest.raises(dqn.UserError, match=r"dqn.resume\('cut', lr_schedule=..., losses=...\)"):
        dqn.resume("cut", env=parts["env"], torso=torso)
    with pytest.raises(dqn.UserError, match="would make it another agent"):
        dqn.resume("cut", **parts | {"torso": Sines})
    with pytest.raises(dqn.UserError, match="but not 'lr'"):
        dqn.resume("cut", **parts, lr=0.1)
    resumed = dqn.resume("cut", **parts)
    assert "Going on without '<callbacks.interrupt: Interrupt>'" in capsys.readouterr().out
    assert resumed.summary["weights_sha256"] == whole.summary["weights_sha256"]

    with pytest.raises(dqn.UserError, match=r"dqn.load\('cut', torso=...\)"):
        dqn.load("cut")
    with pytest.raises(dqn.UserError, match="Did you mean 'torso'"):
        dqn.load("cut", torsso=torso)
    values = dqn.load("cut", torso=torso).q_values([0.5, 0.5])
    assert (values == whole.policy.q_values([0.5, 0.5])).all()
    model = torch.export.load(dqn.export(whole, "model.pt2")).module()
    assert model(torch.tensor([[0.5, 0.5]]))[0][0].tolist() == pytest.approx(values, abs=1e-5)


def test_a_policy_trained_on_an_env_object_opens_for_anybody(tmp_path, monkeypatch):
    run = dqn.train(Guess(), **QUICK, callbacks=[Counter(stop_after=20)])
    assert run.summary["env_steps"] < QUICK["total_steps"]
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "another account"))
    assert (dqn.load(run).q_values([0, 1]) == run.policy.q_values([0, 1])).all()


def test_each_seed_trains_a_copy_of_its_own():
    run = dqn.train(Guess, torso=nn.Linear(2, 4), seeds=2, seed=5, **QUICK)
    weights = [next(seed.policy.q_function.parameters()) for seed in run.seeds]
    assert weights[0].shape == (4, 2) and not torch.equal(*weights)
    episodes = pd.DataFrame(run.episodes)
    own = episodes[episodes.seed == 6].drop(columns="seed").reset_index(drop=True)
    pd.testing.assert_frame_equal(own, pd.read_csv(run.path / "seed_1/episodes.csv"))
    assert pd.DataFrame(run.evaluations).seed.unique().tolist() == [5, 6]
    lines = run.plot().axes[0].lines
    assert lines[-1].get_ydata()[-1] == run.seeds[1].summary["eval_return_mean"]
    with pytest.raises(dqn.UserError, match=r"run.seeds\[0\].policy"):
        _ = run.policy


def test_a_learner_a_loss_term_and_a_callback_are_named_in_a_config(cli):
    named = ["learner._target_=library_parts.OwnLearner", "+learner.note=mine"]
    named += ["+losses.small._target_=library_parts.SmallFeatures"]
    named += ["+callbacks.count._target_=library_parts.Counter"]
    run = dqn.train(Guess, overrides=named, **QUICK)
    assert OwnLearner.made[-1] == "mine"
    assert Counter.made[-1].episodes == len(run.episodes["step"])
    assert run.summary["weights_sha256"] != dqn.train(Guess, **QUICK).summary["weights_sha256"]
    made = len(Counter.made)
    assert cli("resume", run.path, "total_steps=350") == 0
    assert Counter.made[made].episodes > 0


def test_a_class_is_found_again_from_another_working_folder(tmp_path, monkeypatch):
    (scripts := tmp_path / "scripts").mkdir()
    (scripts / "beside_the_script.py").write_text("from torch import nn\nclass T(nn.Tanh): pass\n")
    with monkeypatch.context() as script:
        script.syspath_prepend(scripts)
        run = dqn.train("CartPole-v1", torso=__import__("beside_the_script").T, **QUICK)
    del sys.modules["beside_the_script"]
    path = list(sys.path)
    assert dqn.load(run.path).act([0, 0, 0, 0]) in (0, 1)
    assert sys.path == path
    del sys.modules["beside_the_script"]


def test_a_vector_env_trains_and_resumes():
    envs = gymnasium.vector.SyncVectorEnv([Guess] * 3)
    settings = {key: value for key, value in QUICK.items() if key != "num_envs"}
    run = dqn.resume(dqn.train(envs, **settings), env=envs, total_steps=400)
    assert set(run.episodes["env"]) == {0, 1, 2} and run.summary["env_steps"] >= 400
    assert dqn.evaluate(run.policy, envs, episodes=4).shape == (4,)


@pytest.mark.slow
def test_acrobot_trains_on_envpool():
    envpool = pytest.importorskip("envpool")
    envs = envpool.make_gymnasium("Acrobot-v1", num_envs=16, num_threads=1, seed=0)
    quick = {"steps_per_update": 32, "n_step": 10, "lr": 3e-3, "torso": {"hidden": [64]}}
    run = dqn.train(envs, total_steps=40_000, device="cpu", eval={"every": 0}, **quick)
    assert run.summary["eval_return_mean"] > -300  # random play gets about -500
