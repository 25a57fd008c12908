import csv
import json
import types

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium.spaces import Discrete
from harness import TINY, loop_of, settings, train
from scripted import counting
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from dqn.cli import eval as eval_command
from dqn.envs import Envs, GymEnv
from dqn.envs.batch import derive_seed
from dqn.training.evaluation import Cap, Player, evaluate
from dqn.training.evaluation.calibration import Calibration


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
    loop = loop_of(
        config, types.SimpleNamespace(make=lambda count: backend, fixed_count=None, cases=1)
    )
    assert [(episode.total_reward, episode.length) for episode in loop.run()] == [(11, 2)] * 2
    batch = loop.learner.replay.reader.read(torch.tensor([0, 1]))
    assert (batch.reward.tolist(), batch.discount.tolist()) == ([1, 1], [0, 0])


class Drawn(gymnasium.Env):
    """Its seed decides an episode's length, from 1 to 30, and its last step pays that."""

    observation_space, action_space = Discrete(1), Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.left = self.length = int(self.np_random.integers(1, 31))
        return 0, {}

    def step(self, action):
        self.left -= 1
        return 0, self.length * (self.left == 0), self.left == 0, False, {"length": self.length}


def drawn_lengths(seed, episodes):
    seeds = (derive_seed(seed, 9, number) for number in range(episodes))
    return [int(np.random.default_rng(seed).integers(1, 31)) for seed in seeds]


@pytest.mark.parametrize(("per_seed", "episodes"), [(1, 5), (3, 2), (3, 20), (8, 30)])
def test_evaluation_plays_each_episode_out_whichever_env_it_falls_to(per_seed, episodes):
    envs = Envs(GymEnv(f"{__name__}:Drawn"), per_seed, [4, 5])
    calibration = Calibration(2, envs.count, gamma=1, clip_rewards=False)
    both = evaluate(Player(), envs, (9,), episodes, Cap(25), watch=calibration)
    for seed, scores, obtained in zip(
        [4, 5], both, calibration.figures()["value/obtained"], strict=True
    ):
        lengths = drawn_lengths(seed, episodes)
        assert scores.lengths == [min(length, 25) for length in lengths]
        assert scores.returns == [length * (length <= 25) for length in lengths]
        assert scores.infos == [{"length": length} if length <= 25 else {} for length in lengths]
        assert scores.capped == sum(length > 25 for length in lengths)
        # With γ = 1, each state of an ended episode obtains its length, and the others say nothing.
        assert obtained == pytest.approx(np.average(scores.returns, weights=scores.returns))


def test_no_env_waits_for_the_long_episode_of_another():
    moves = []
    envs = Envs(counting(1, 100), 2)
    (scores,) = evaluate(Player(), envs, (0,), 6, Cap(100), watch=moves.append)
    assert (scores.lengths, len(moves)) == ([1, 100, 1, 1, 1, 1], 101)


def test_the_number_of_episodes_need_not_divide_among_the_envs():
    (scores,) = evaluate(Player(), Envs(counting(4), 2), (0,), 3, Cap(100))
    assert scores.returns == [4, 4, 4]


def test_an_endless_episode_stops_at_the_cap_and_says_so():
    (scores,) = evaluate(Player(), Envs(counting(-1, 5), 2), (0,), 2, Cap(40))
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
    train(tmp_path / "without", *TINY, "target=online", "target_sync=soft")
    assert "target=online (no target network) replay=uniform" in capsys.readouterr().out
    train(tmp_path / "with", *TINY, "target_sync=soft", total_steps=8)
    assert "target=double target_sync=soft replay=uniform" in capsys.readouterr().out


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
    assert means[-1] == summary["eval_return_mean"] <= summary["best_eval_return_mean"]

    eval_command.main([str(tmp_path), "--episodes", "3", "--best", "--json"])
    result = json.loads(capsys.readouterr().out)
    assert len(result["returns"]) == 3
    assert result["return_mean"] > 400
