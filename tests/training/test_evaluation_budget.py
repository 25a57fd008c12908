"""Evaluation takes a bounded share of a run's steps, and compares like with like."""

import csv
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from fragile_envs import Guess
from harness import settings
from run_tools import at_step, cli, go_on, own_env, tiny

from dqn.api.running.launch import start
from dqn.common.errors import UserError
from dqn.envs import AtariEnv, GymEnv
from dqn.runs.folder import RunFolder
from dqn.training.evaluation import Scores
from dqn.training.evaluation.budget import Budget, Protocol

FORMAT_1 = Path(__file__).resolve().parents[1] / "fixtures" / "format_1"


def guessing(folder, length, total_steps, **protocol):
    """The default evaluation, with hardly any learning."""
    env = {"id": "fragile_envs:Guess", "kwargs": {"length": length}, "workers": 0}
    config = own_env(folder, env, total_steps=total_steps, steps_per_update=500, num_envs=16)
    return config.changed(eval=settings("env=gym", "env.id=X").eval.model_dump() | protocol)


def evaluations(folder):
    with (folder / "evaluations.csv").open() as table:
        return [{key: float(value) for key, value in row.items()} for row in csv.DictReader(table)]


@pytest.mark.parametrize(("length", "total"), [(30, 2000), (100, 2000)])
def test_evaluation_takes_the_share_that_is_stated_at_the_start(length, total, tmp_path, capsys):
    before = []
    with at_step(0, lambda: before.append(Guess.steps)):
        [summary] = start(guessing(tmp_path, length, total))
    assert f"a budget of {0.6 * total:,.0f} steps" in capsys.readouterr().out
    assert 0.3 * total < Guess.steps - before[0] - summary["env_steps"] < 0.66 * total
    assert len(evaluations(tmp_path)) >= 2
    assert summary["random_return_mean"] == pytest.approx(length / 2, rel=0.25)


def test_numbers_are_honoured_whatever_the_budget(tmp_path):
    start(guessing(tmp_path, 20, 160, every="50%", episodes=7, final_episodes=100))
    assert [row["episodes"] for row in evaluations(tmp_path)] == [7, 100]


@pytest.mark.parametrize("seed", range(20))
def test_the_budget_holds_for_episodes_of_any_steady_length(seed):
    rng = np.random.default_rng(seed)
    total = int(10 ** rng.uniform(3.5, 7))
    plan = Budget(Protocol("10%", "auto", "auto", 20, 0, "auto"), total, GymEnv("CartPole-v1"))
    length, spent = int(min(total // 20, 10 ** rng.uniform(0, 4.5))), 0
    plan.note_training_episode(length)
    for step in range(plan.period, total, plan.period):
        if episodes := plan.episodes(step):
            plan.note_greedy_episodes(played := [Scores(lengths=[length] * episodes)])
            plan.spend(played)
            spent += length * episodes
    final = plan.final_episodes(players=3)
    assert plan.episodes_beside(final, players=3) == final
    assert spent <= 0.2 * total and spent + 4 * final * length <= 0.6 * total


def test_a_close_call_counts_the_time_of_seeded_resets():
    plan = Budget(Protocol("10%", "auto", "auto", 20, 0, "auto"), 100_000, AtariEnv("breakout"))
    plan.note_training_episode(50)
    # 60,000 steps, for the agent and random play, at 50 + 200 an episode.
    assert plan.final_episodes(players=1, close=True) == 120


def test_a_best_score_under_another_cap_is_measured_again(tmp_path):
    config = guessing(tmp_path, -1, 160, max_steps=200, every=0)
    [long] = start(config)
    run = RunFolder(tmp_path)
    run.config.write_text(run.config.read_text().replace("max_steps: 200", "max_steps: 10"))
    [short] = go_on(tmp_path, total_steps=320)
    assert long["best_eval_return_mean"] > 50 and short["best_eval_return_mean"] <= 10


@pytest.mark.parametrize("protocol", [{}, {"env": {"kwargs": {"prize": 100}}}])
def test_a_best_score_on_an_env_that_was_edited_since_is_measured_again(protocol, tmp_path):
    config = guessing(tmp_path, 7, 160, every=0, **protocol)
    [rich] = start(config.changed(env=config.env | {"kwargs": {"prize": 1 if protocol else 100}}))
    run = RunFolder(tmp_path)
    run.config.write_text(run.config.read_text().replace("prize: 100", "prize: 1"))
    [poor] = go_on(tmp_path, trust=True, total_steps=320)
    assert rich["best_eval_return_mean"] > 50 and poor["best_eval_return_mean"] <= 7


def test_the_best_score_of_format_1_is_not_compared_with_new_ones(tmp_path, monkeypatch):
    run, load = RunFolder(shutil.copytree(FORMAT_1, tmp_path / "run")), RunFolder.load_checkpoint

    def flattered(folder):
        state = load(folder)
        state["callbacks"]["dqn.evaluator"]["best"][0]["return_mean"] = 1e6
        return state

    monkeypatch.setattr(RunFolder, "load_checkpoint", flattered)
    [summary] = go_on(run.path)
    assert summary["eval_return_mean"] <= summary["best_eval_return_mean"] <= summary["eval_cap"]


def test_evaluation_and_the_command_use_eval_env(tmp_path, capsys):
    other = {"kwargs": {"length": 3, "prize": 0}}
    [summary] = start(guessing(tmp_path, 20, 320, env=other))
    assert summary["eval_return_mean"] == summary["random_return_mean"] == 0
    capsys.readouterr()
    assert cli("eval", tmp_path, "--json") == 0
    assert json.loads(capsys.readouterr().out)["lengths"] == [3] * 10


def test_an_eval_env_of_other_spaces_is_refused_before_training(tmp_path):
    with pytest.raises(UserError, match=r"\(2,\).*eval\.env has.*\(3,\)"):
        start(guessing(tmp_path / "run", 5, 100, env={"id": "fragile_envs:Wide"}))
    assert not (tmp_path / "run").exists()


def test_a_run_that_makes_no_update_says_so_at_both_ends(tmp_path, capsys):
    [summary] = start(tiny(tmp_path, total_steps=40))
    shown = capsys.readouterr().out
    assert "will learn nothing" in shown and "no update" in summary["verdict"]
    assert shown.endswith(f"{summary['verdict']}\n")


def test_a_warm_up_that_the_learner_ignores_gets_no_warning(tmp_path, capsys):
    [summary] = start(tiny(tmp_path, "env=frozen_lake", "learner=tabular", total_steps=40))
    assert summary["updates"] and "will learn nothing" not in capsys.readouterr().out
