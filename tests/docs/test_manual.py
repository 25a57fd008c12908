"""What the manual shows is what happens."""

import functools
import re
import shlex
import sys
from pathlib import Path

import pytest
import yaml
from harness import settings

import dqn
from dqn.cli import train

DOCS = Path(__file__).parents[2] / "docs"
OWN_ENV = ("env=gym", "env.id=CartPole-v1")


def rows(page, heading):
    section = (
        (DOCS / page).read_text(encoding="utf-8").split(f"## {heading}\n")[1].split("\n## ")[0]
    )
    table = [line.split("|")[1:-1] for line in section.splitlines() if line.startswith("| `")]
    return [[cell.replace("(`auto`)", "").strip(" `") for cell in row] for row in table]


def value(key, *overrides):
    return functools.reduce(dict.get, key.split("."), settings(*overrides).model_dump())


def read(cell):
    return yaml.safe_load(re.sub(r"(?<=\d),(?=\d{3})", "", cell))


def test_the_tables_of_defaults_hold_the_values_in_use():
    table = rows("configuration.md", "Learning")
    assert len(table) > 15
    for key, default, _ in table:
        assert (key, read(default)) == (key, value(key, *OWN_ENV))
    (_, *totals), *table = rows("defaults.md", "The budget")
    for key, *cells in table:
        found = [value(key, *OWN_ENV, f"total_steps={read(total)}") for total in totals]
        assert found == [read(cell) for cell in cells]


@pytest.mark.slow
def test_the_tutorials_room_is_kept_warm(tmp_path, monkeypatch, capsys):
    page = (DOCS / "tutorial.md").read_text(encoding="utf-8")
    (tmp_path / "room.py").write_text(re.search(r"# room.py\n(.*?)```", page, re.S)[1])
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    train.main([*shlex.split(re.search(r"dqn train (.*room:Room.*)", page)[1]), "device=cpu"])
    policy, summary = dqn.load("runs/room"), dqn.Run("runs/room").summary
    assert (policy.act([17.0, 0.0]), policy.act([25.0, 10.0])) == (2, 0)
    assert summary["eval_return_mean"] / summary["random_return_mean"] == pytest.approx(0, abs=0.3)
    assert summary["verdict"] is None
