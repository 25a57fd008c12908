"""The examples of docs/components.md, run as they stand."""

import functools
import re
import runpy
import shlex
import sys
from pathlib import Path

import pytest
import torch
from harness import TINY

import dqn
from dqn.cli import train

PAGE = (Path(__file__).parents[2] / "docs" / "components.md").read_text(encoding="utf-8")


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    for name, code in re.findall(r"```python\n# (\w+\.py)\n(.*?)```", PAGE, re.S):
        (tmp_path / name).write_text(code, encoding="utf-8")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(sys, "argv", list(sys.argv))
    yield
    sys.modules.pop("my_parts", None)


def torso_of(run):
    return dqn.load(run).q_function.network.network.torso


def test_the_command_trains_parts_from_the_working_folder(capsys):
    (overrides,) = re.findall(r"```sh\ndqn train (.*)\n```", PAGE)
    train.main([*shlex.split(overrides), *TINY, "run_dir=run", "seeds=2", "head=quantile"])
    assert "one after another" not in capsys.readouterr().out
    torso = torso_of("run/seed_1")
    assert (type(torso).__module__, torso.linear.out_features) == ("my_parts", 32)


def test_a_part_can_be_an_option_of_its_group():
    Path("conf/torso").mkdir(parents=True)
    Path("conf/torso/sines.yaml").write_text("_target_: my_parts.Sines\nwidth: 5\n")
    train.main(["--config-dir", "conf", "torso=sines", *TINY, "run_dir=run"])
    assert torso_of("run").linear.out_features == 5


def test_an_agent_can_be_put_together_by_hand():
    sys.path.append(str(Path.cwd()))
    learner = runpy.run_path("by_hand.py")["learner"]
    assert learner.updates > 200
    # Untrained values are near 0; a reward of 1 a step has raised them.
    assert learner.acting.values(torch.zeros(1, 4)).q.max() > 2


@pytest.mark.slow
def test_the_head_the_sampler_and_the_learner_pass_the_check_and_train(capsys, monkeypatch):
    brief = functools.partial(dqn.train, overrides=TINY[2:])
    monkeypatch.setattr(dqn, "train", brief)
    run = runpy.run_path("my_agent.py")["run"]
    assert run.policy.q_values([0.0, 0.0, 0.0, 0.0]).max() > 5
    assert not re.search("one after another|[gG]raph|not compared", capsys.readouterr().out)
