"""Runs that were evaluated under different caps, or stored by different releases."""

import csv
import shutil
from pathlib import Path

import pytest
import yaml
from synthetic_runs import ACROBOT, CARTPOLE, write_run

from dqn.api.stored import open_settings
from dqn.report.caveats import caveats
from dqn.report.comparison import improvements, suites
from dqn.report.grouping import group_runs
from dqn.report.runs import load_runs
from dqn.report.sections import compose
from dqn.runs.folder import RunFolder


def agents_in(folder):
    runs, problems = load_runs([folder])
    assert not problems
    return group_runs(runs)


def tasks(agents):
    return {agent.label: [task.name for task in agent.runs] for agent in agents}


def test_a_shorter_run_is_not_ranked_first_for_being_cut_sooner(tmp_path):
    write_run(tmp_path / "short", -1000, total_steps=3000, cap=1000, capped=10)
    write_run(tmp_path / "long", -2000, total_steps=30000, cap=10000, capped=10)
    agents = agents_in(tmp_path)
    assert tasks(agents) == {
        "total_steps=3000": ["CartPole-v1, cut at 1,000 steps"],
        "total_steps=30000": ["CartPole-v1, cut at 10,000 steps"],
    }
    assert suites(agents)[0] == [] and improvements(agents) == []
    assert any("cannot be compared" in note for note in caveats(agents))


@pytest.mark.parametrize(
    ("short_capped", "long_capped", "comparable"), [(0, 0, True), (0, 3, True), (3, 0, False)]
)
def test_a_cap_that_cut_nothing_stands_for_any_longer_one(
    tmp_path, short_capped, long_capped, comparable
):
    write_run(tmp_path / "short", lr=1, cap=1000, capped=short_capped)
    write_run(tmp_path / "long", lr=2, cap=5000, capped=long_capped)
    assert bool(improvements(agents_in(tmp_path))) == comparable


def test_format_1_has_the_cap_of_its_last_evaluation_and_a_best_score_under_that_cap(tmp_path):
    run = write_run(tmp_path / "run", -2500, best=-1000, eval={"max_steps": 4000})
    (run / "evaluations.csv").write_text(
        "step,wall_seconds,return_mean,return_std,episodes,capped\n"
        "300,1,-1000,0,10,10\n9000,2,-1500,0,10,10\n12000,3,-2000,0,10,10\n15000,4,-2500,0,10,10\n"
    )
    [read], _ = load_runs([tmp_path])
    assert (read.cap, read.cut_off, read.best_score) == (4000, True, -2000)


def test_a_cut_best_score_and_cut_points_of_a_curve_are_named(tmp_path):
    write_run(tmp_path / "run", 5, cap=1000)
    table, summary = tmp_path / "run/evaluations.csv", tmp_path / "run/summary.json"
    table.write_text(table.read_text().replace(",10,0\n", ",10,3\n", 1))
    assert any("1 evaluation in which episodes" in note for note in caveats(agents_in(tmp_path)))
    summary.write_text(summary.read_text().replace("{", '{"best_capped": 2,', 1))
    assert any("A score of 1 run includes" in note for note in caveats(agents_in(tmp_path)))


def test_a_run_does_not_differ_from_another_by_its_format_alone(tmp_path):
    for name in ("old", "new"):
        shutil.copytree(Path(__file__).parents[1] / "fixtures/format_1", tmp_path / name)
    new = RunFolder(tmp_path / "new")
    new.config.write_text(yaml.safe_dump(open_settings(new).model_dump()))
    (agent,) = agents_in(tmp_path)
    assert [len(runs) for runs in agent.runs.values()] == [2]


@pytest.mark.parametrize(
    ("change", "name"),
    [
        ({"env": CARTPOLE | {"max_episode_steps": 50}}, "max_episode_steps=50"),
        ({"eval": {"env": {"kwargs": {"wind": 3}}}}, "eval.env.kwargs.wind=3"),
    ],
)
def test_another_time_limit_or_evaluation_env_is_another_task(tmp_path, change, name):
    write_run(tmp_path / "a")
    write_run(tmp_path / "b", **change)
    assert tasks(agents_in(tmp_path)) == {"all runs": ["CartPole-v1", f"CartPole-v1 ({name})"]}


def test_each_setting_is_listed_once_and_with_its_task(tmp_path):
    for head in ("scalar", "categorical"):
        write_run(tmp_path / f"c_{head}", env=CARTPOLE, head=head, batch_size=64, n_step=24)
        write_run(tmp_path / f"a_{head}", env=ACROBOT, head=head, batch_size=128, n_step=4)
    lines = compose(agents_in(tmp_path), []).files()["settings.csv"].decode().splitlines()
    assert sorted(map(tuple, csv.reader(lines[1:]))) == [
        ("batch_size", "128", "all", "Acrobot-v1"),
        ("batch_size", "64", "all", "CartPole-v1"),
        ("head", "categorical", "head=categorical", "all"),
        ("head", "scalar", "head=scalar", "all"),
        ("head.atoms", "51", "head=categorical", "all"),
        ("head.loss", "huber", "head=scalar", "all"),
        ("n_step", "24", "all", "CartPole-v1"),
        ("n_step", "4", "all", "Acrobot-v1"),
    ]
