import csv
import json
import types

import numpy as np
import pytest
import torch
from harness import TINY, loop_of, settings, train
from scripted import counting
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from dqn.cli import eval as eval_command
from dqn.envs import Envs
from dqn.training.evaluation import evaluate


def indifferent(stacks):
    return torch.zeros(len(stacks[0]), 2)


def test_the_learner_sees_clipped_lives_and_the_log_sees_the_game():
    backend = counting(2).make(1)
    receive = backend.recv

    def two_lives():
        step = receive()
        step.life_lost = step.obs[0][:, 0] == 1
        step.reward = np.array([0.0, 7.0, 4.0])[step.obs[0][:, 0].astype(int)]
        return step

    backend.recv = two_lives
    config = settings(*TINY).changed(num_envs=1, total_steps=4, n_step=1, clip_rewards=True)
    loop = loop_of(config, types.SimpleNamespace(make=lambda count: backend))
    assert [(episode.total_reward, episode.length) for episode in loop.run()] == [(11, 2)] * 2
    batch = loop.learner.ring.gather(torch.tensor([0, 1]))
    assert (batch.reward.tolist(), batch.discount.tolist()) == ([1, 1], [0, 0])


@pytest.mark.parametrize("episodes", [2, 4])
def test_evaluation_does_not_favour_short_episodes(episodes):
    (scores,) = evaluate(indifferent, Envs(counting(1, 100), 2), (0,), episodes, max_steps=100)
    assert (scores.return_mean, len(scores.returns), scores.capped) == (50.5, episodes, 0)


def test_the_number_of_episodes_need_not_divide_among_the_envs():
    (scores,) = evaluate(indifferent, Envs(counting(4), 2), (0,), 3, max_steps=100)
    assert scores.returns == [4, 4, 4]


def test_an_endless_episode_stops_at_the_cap_and_says_so():
    (scores,) = evaluate(indifferent, Envs(counting(-1, 5), 2), (0,), 2, max_steps=40)
    assert (sorted(scores.returns), scores.capped) == ([5, 40], 1)


def test_evaluation_and_logging_leave_training_alone(tmp_path):
    rarely = train(tmp_path / "a", *TINY)
    often = train(tmp_path / "b", *TINY, "eval.every=50", "eval.epsilon=0.5", "log_every=30")
    other = train(tmp_path / "c", *TINY, seed=1)
    assert rarely["weights_sha256"] == often["weights_sha256"] != other["weights_sha256"]


@pytest.mark.parametrize("envs", [1, 16])
def test_the_number_of_envs_leaves_the_replay_ratio_and_schedules_alone(envs):
    config = settings(*TINY, "exploration.epsilon={end:0,over:2000}")
    changes = {"num_envs": envs, "n_step": 1, "total_steps": 1000, "warmup_steps": 200}
    loop = loop_of(config.changed(**changes), counting(2))
    assert sum(episode.length for episode in loop.run()) == pytest.approx(1000, abs=envs)
    assert loop.learner.updates == pytest.approx(100, abs=2)
    assert loop.learner.schedules()["epsilon"] == pytest.approx(0.5, abs=0.01)


def test_the_first_lines_say_when_there_is_no_target_network_to_sync(tmp_path, capsys):
    train(tmp_path, *TINY, "target=online", "target_sync=soft")
    assert "target=online (no target network) replay=uniform" in capsys.readouterr().out


def test_the_default_run_solves_cartpole_and_shows_its_work(tmp_path, capsys):
    summary = train(tmp_path)
    assert summary["eval_return_mean"] >= 475
    assert summary["verdict"] is None and 15 < summary["random_return_mean"] < 35
    assert f"tensorboard --logdir {tmp_path}" in capsys.readouterr().out

    events = EventAccumulator(str(tmp_path)).Reload()
    assert set(events.Tags()["scalars"]) >= {
        *("train/return", "eval/return", "learn/loss", "learn/q", "learn/td_error"),
        *("learn/grad_norm", "schedule/epsilon", "schedule/lr", "speed/steps_per_second"),
    }
    assert events.PluginTagToContent("hparams")
    # With a reward of 1 for ever, the true value is 1 / (1 − γ).
    assert events.Scalars("value/obtained")[-1].value == pytest.approx(500, rel=0.1)
    with (tmp_path / "evaluations.csv").open() as table:
        means = [float(row["return_mean"]) for row in csv.DictReader(table)]
    assert (means[-1], max(means)) == (
        summary["eval_return_mean"],
        summary["best_eval_return_mean"],
    )

    eval_command.main([str(tmp_path), "--episodes", "3", "--best", "--json"])
    result = json.loads(capsys.readouterr().out)
    assert len(result["returns"]) == 3
    assert result["return_mean"] > 400
