"""One cap for a run, a bounded share of its steps, and a verdict without false alarms."""

import csv
import json
import math
import shutil
from pathlib import Path

import numpy as np
import pytest
from fragile_envs import Guess
from harness import settings
from run_tools import at_step, cli, go_on, own_env, tiny

from dqn.api.launch import start
from dqn.common.errors import UserError
from dqn.envs import AtariEnv, GymEnv
from dqn.runs.folder import RunFolder
from dqn.training.evaluation import budget
from dqn.training.evaluation.budget import Budget, Protocol, episode_cap
from dqn.training.evaluation.verdict import Outcome, Sample, is_close, verdict

FORMAT_1 = Path(__file__).resolve().parents[1] / "fixtures" / "format_1"


def guessing(folder, length, total_steps, **protocol):
    """The default evaluation, with hardly any learning."""
    env = {"id": "fragile_envs:Guess", "kwargs": {"length": length}, "workers": 0}
    config = own_env(folder, env, total_steps=total_steps, steps_per_update=500, num_envs=16)
    return config.changed(eval=settings("env=gym", "env.id=X").eval.model_dump() | protocol)


def evaluations(folder):
    with (folder / "evaluations.csv").open() as table:
        return [{key: float(value) for key, value in row.items()} for row in csv.DictReader(table)]


@pytest.mark.parametrize(("length", "total"), [(-1, 10_000), (30, 2000), (100, 2000)])
def test_evaluation_takes_the_share_that_is_stated_at_the_start(length, total, tmp_path, capsys):
    before = []
    with at_step(0, lambda: before.append(Guess.steps)):
        [summary] = start(guessing(tmp_path, length, total))
    assert f"a budget of {0.6 * total:,.0f} steps" in capsys.readouterr().out
    assert 0.3 * total < Guess.steps - before[0] - summary["env_steps"] <= 0.6 * total
    assert len(evaluations(tmp_path)) >= 3
    assert summary["capped"] == (evaluations(tmp_path)[-1]["episodes"] if length < 0 else 0)
    played = length if length > 0 else summary["eval_cap"]
    assert summary["random_return_mean"] == pytest.approx(played / 2, rel=0.15)


def test_numbers_are_honoured_whatever_the_budget(tmp_path):
    start(guessing(tmp_path, 20, 160, every="50%", episodes=7, final_episodes=100))
    assert [row["episodes"] for row in evaluations(tmp_path)] == [7, 100]


@pytest.mark.parametrize(
    ("spec", "total", "cap"),
    [
        (GymEnv("LunarLander-v3"), 100, 1000),
        (GymEnv("LunarLander-v3"), 200_000, 10_000),
        (AtariEnv(), 2000, 1000),
        (AtariEnv(), 100_000, 27_000),
    ],
)
def test_only_a_trial_run_has_a_cap_below_an_ordinary_time_limit(spec, total, cap):
    assert episode_cap("auto", total, spec) == cap
    assert episode_cap(50_000, total, spec) == 50_000


@pytest.mark.parametrize("seed", range(20))
def test_the_budget_holds_for_episodes_of_any_steady_length(seed):
    rng = np.random.default_rng(seed)
    total = int(10 ** rng.uniform(3.5, 7))
    plan = Budget(Protocol("10%", "auto", "auto", 20, 0, "auto"), total, None)
    length, spent = min(plan.cap, int(10 ** rng.uniform(0, 4.5))), 0
    plan.note_training_episode(length)
    for step in range(plan.period, total, plan.period):
        if episodes := plan.episodes(step):
            plan.spend([[length] * episodes], greedy=True)
            spent += length * episodes
    assert spent <= 0.2 * total and spent + plan.final_episodes() * length <= 0.5 * total


@pytest.mark.parametrize(("length", "cap"), [(-1, 20), (5, 40)])
def test_an_extension_keeps_a_cap_that_episodes_have_met(length, cap, tmp_path, monkeypatch):
    monkeypatch.setattr(budget, "_LEAST_CAP", 10)
    [short] = start(guessing(tmp_path, length, 400))
    [extended] = go_on(tmp_path, total_steps=800)
    assert (short["eval_cap"], extended["eval_cap"]) == (20, cap)
    assert max(row["return_mean"] for row in evaluations(tmp_path)) <= 20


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
    with pytest.raises(UserError, match=r"eval\.env must keep.*\(3,\).*\(2,\)"):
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


@pytest.mark.parametrize(("total", "overruns"), [(500, True), (10_000, False)])
def test_the_stated_budget_owns_to_the_two_episodes_that_are_always_played(total, overruns):
    plan = Budget(Protocol("10%", "auto", "auto", 20, 0, "auto"), total, None)
    assert ((plan.final_episodes() + plan.random_episodes(10)) * plan.cap > 0.6 * total) == overruns
    assert ("or two episodes" in plan.describe()) == overruns


def judged(unit=1.0, final=(480, 40, 20), best=(500, 0, 10), random=(22, 11, 20), **changes):
    values = changes.pop("values", (70, 100))
    training = changes.pop("training", (300, 150, 200))
    samples = [Sample(m * unit, s * unit, n) for m, s, n in (final, best, random, training)]
    facts = {"steps": 1000, "updates": 50, "gamma": 0.99, "best_step": 500, "length": 480} | changes
    outcome = Outcome(
        **dict(zip(("final", "best", "random", "training"), samples, strict=True)),
        **dict(zip(("predicted", "obtained"), (unit * value for value in values), strict=True)),
        value_episodes=min(20, final[2]),
        **facts,
    )
    return verdict(outcome)


FLAT = (-200, 0, 20)
LOTTERY = {"random": (6.5, 22, 1000), "training": (9, 29, 200), "length": 1}


@pytest.mark.parametrize("unit", [1e-3, 1, 1e4])
@pytest.mark.parametrize(
    ("case", "words"),
    [
        ({}, None),
        ({"values": (math.nan, 100)}, None),
        # One lucky evaluation, and a final one that missed every prize.
        ({"final": (10, 30, 1000), "best": (40, 52, 10), "values": (10, 0)} | LOTTERY, None),
        # An agent that has no costs left, and whose values are a little below 0.
        (
            {"final": (0, 0, 20), "best": (0, 0, 10), "random": (-50, 0.1, 20)}
            | {"training": (-1, 0.1, 200), "values": (-0.5, 0)},
            None,
        ),
        ({"final": (300, 250, 2), "best": (500, 0, 1)}, None),
        ({"final": (38, 20, 5), "best": (38, 20, 5), "random": (18, 0, 1)}, None),
        ({"final": (24, 12, 20), "best": (26, 12, 10)}, "too few steps"),
        (
            {"final": FLAT, "best": FLAT, "random": FLAT, "training": FLAT},
            "If a higher score is possible",
        ),
        ({"final": (120, 30, 20)}, "below its best"),
        ({"final": (9, 1, 20)}, "below its best"),
        ({"values": (2000, 100)}, "feeding on themselves"),
        ({"values": (2, 120), "training": (300, 50, 200)}, "time to grow"),
        ({"updates": 0}, "no update"),
    ],
)
def test_the_verdict_is_the_same_in_any_units(case, words, unit):
    line = judged(unit, **case)
    assert line is None if words is None else words in line


def test_episodes_that_all_missed_a_rare_prize_settle_nothing():
    assert is_close(Sample(0, 0, 20), Sample(1.35, 1.5, 20), training=Sample(9, 29, 200))
    assert not is_close(Sample(9, 1, 20), Sample(22, 11, 20), training=Sample(12, 4, 200))
    assert not is_close(*[Sample(*FLAT)] * 3)
