"""Whole runs on a GPU, from the settings to the loaded policy."""

import pytest
import torch
from harness import TINY, train
from parts import options

import dqn

pytestmark = pytest.mark.gpu
ATARI = ("eval.num_envs=2", "eval.max_steps=10", "total_steps=200")
NOT_ATARI = {"rainbow_ablation", "rainbow_cartpole", "rainbow_minatar", "offline", "demonstrations"}
GOALS = "env=gym env.id=goal_worlds:Line +env.kwargs.masked=true"
MEMORY = "env=gym env.id=memory_parts:Noise memory=gru"
FORM = "env=gym env.id=action_envs:"


def graphed_run(capsys, folder, *overrides):
    summary = train(folder, *overrides, device="cuda")
    assert "without a graph" not in capsys.readouterr().out
    return summary


def test_the_default_agent_learns_cartpole_and_plays_on_a_cpu(tmp_path, capsys):
    assert graphed_run(capsys, tmp_path)["best_eval_return_mean"] > 200
    policy = dqn.load(tmp_path, device="cpu")
    assert [policy.act([0, 0, lean, 5 * lean]) for lean in (-0.1, 0.1)] == [0, 1]


@pytest.mark.parametrize("preset", sorted(set(options("experiment")) - NOT_ATARI))
def test_every_atari_preset_trains_in_graphs(tmp_path, capsys, preset):
    size = "learner.rollout_steps=32" if preset == "pqn" else "replay.capacity=500"
    summary = graphed_run(capsys, tmp_path, f"experiment={preset}", *TINY, *ATARI, size)
    assert summary["updates"] > 8


@pytest.mark.parametrize(
    "overrides",
    [
        "env=taxi target=double replay=prioritized seeds=2",
        "env=frozen_lake learner.visit_power=0.7",
        "env=taxi learner=deep",
        "target_sync=soft precision=bfloat16 stream_hidden=8 seeds=2",
        "experiment=rainbow_minatar",
        "env=minatar seeds=2",
        "env=two_player env.id=small_games:Nim",
        f"{GOALS} hindsight=future",
        f"{GOALS} exploration=ensemble seeds=2",
        f"{MEMORY} sequence_length=3 burn_in=1 batch_size=6 replay=prioritized",
        f"{MEMORY} learner=pqn learner.rollout_steps=12 seeds=2",
        f"{FORM}MaskedDials head=categorical replay=prioritized",
        f"{FORM}Aim seeds=2",
        f"{FORM}Mixed returns=retrace target=expected_sarsa",
        f"{FORM}Offers seeds=2",
        f"{FORM}Crowd head=quantile",
        "env=team env.id=action_envs:Crew",
        "env=team env.id=action_envs:Guessers memory=gru sequence_length=2 burn_in=1",
    ],
)
def test_other_learners_train_in_graphs(tmp_path, capsys, overrides):
    assert graphed_run(capsys, tmp_path, *TINY, *overrides.split())["updates"] > 8


def test_a_continuous_policy_that_was_learnt_on_a_gpu_plays_on_a_cpu(tmp_path, capsys):
    graphed_run(capsys, tmp_path, "env=gym", "env.id=Pendulum-v1", "total_steps=10000")
    policy = dqn.load(tmp_path, device="cpu")
    assert dqn.evaluate(policy, "Pendulum-v1", 20).mean() > -400  # Random play has −1,200.


def test_a_replay_that_the_gpu_has_no_room_for_stays_on_the_host(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda device=None: (1, 1))
    assert train(tmp_path, *TINY, "replay=prioritized", device="cuda")["updates"] > 8
    assert "host memory" in capsys.readouterr().out
