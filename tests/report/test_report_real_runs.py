import csv
import json
import shutil
from pathlib import Path

import gymnasium
import torch
from harness import TINY, train

import dqn
from dqn.cli.report import main


def test_trained_runs_are_grouped_and_their_names_stay_text(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    script, formula = "<script>alert(1)<", "=SUM(1,2)"
    train(script, *TINY, seeds=2, experiment=script)
    train(formula, *TINY, "eval.max_steps=3", experiment=formula, n_step=2)
    main([script, formula])
    assert "includes episodes that were cut off" in capsys.readouterr().err
    assert "<script" not in Path("report/index.html").read_text("utf-8")
    with Path("report/runs.csv").open(newline="", encoding="utf-8") as file:
        rows = {row["run"]: row for row in csv.DictReader(file)}
    assert {name: (row["agent"], row["seed"]) for name, row in rows.items()} == {
        f"{script}/seed_0": (f"experiment={script}", "0"),
        f"{script}/seed_1": (f"experiment={script}", "1"),
        f"'{formula}": (f"experiment={formula}", "0"),
    }
    summary = json.loads(Path(formula, "summary.json").read_text())
    assert float(rows[f"'{formula}"]["final_score"]) == summary["eval_return_mean"]


def test_runs_of_python_objects_are_reported_beside_stored_ones(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(Path(__file__).parents[1] / "fixtures/format_1", "runs/old")
    torso = torch.nn.Sequential(torch.nn.Linear(4, 8), torch.nn.ReLU())
    env = gymnasium.make("CartPole-v1")
    run = dqn.train(env, torso=torso, overrides=list(TINY), device="cpu", run_dir="runs/new")
    main(["runs"])
    with Path("report/runs.csv").open(newline="", encoding="utf-8") as file:
        rows = {Path(row["run"]).name: row for row in csv.DictReader(file)}
    assert [row["task"] for row in rows.values()] == ["CartPole-v1"] * 2
    assert rows["new"]["agent"] != rows["old"]["agent"]
    assert float(rows["new"]["final_score"]) == run.summary["eval_return_mean"]
