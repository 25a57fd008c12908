"""Without trust, opening a run reads nothing outside its folder, and writes through no link."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from harness import SUPPORT, settings
from run_tools import cli, files, tiny

import dqn
from dqn.api.running.launch import start
from dqn.common.errors import UserError

BRIEF = {"total_steps": 16, "num_envs": 1, "cpu_graphs": False}


@pytest.fixture(scope="module")
def originals(tmp_path_factory):
    top = tmp_path_factory.mktemp("originals")
    for name, seeds in (("lone", 1), ("group", 2)):
        config = tiny(top / name, seeds=seeds, **BRIEF)
        start(config.changed(torso=config.torso | {"hidden": [4]}))
    log = dqn.record(top / "lone", top / "log.csv", 12, epsilon=1.0, max_steps=500).path
    logged = ("experiment=offline", f"data.source={log}", "env=gym", "env.id=CartPole-v1")
    brief = ("total_steps=16", "eval.every=0", "eval.final_episodes=1", f"run_dir={top}/logged")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_DATA_HOME", str(tmp_path_factory.mktemp("account")))
        start(settings(*logged, *brief, "cpu_graphs=false"))
    return top


@pytest.fixture(autouse=True)
def top(originals, tmp_path, monkeypatch):
    shutil.copytree(originals, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.mark.slow
def test_no_command_imports_a_stray_module_or_touches_a_file_outside(originals, top):
    before = files(shutil.copytree(originals, top / "mine"))
    program = [sys.executable, SUPPORT / "strangers.py", top, "0"]
    ended = subprocess.run(program, capture_output=True, text=True, timeout=300)
    assert ended.returncode == 0, ended.stderr
    result = json.loads(ended.stdout)
    assert result["seen"] == [f"the witness itself: open {top}/mine/log.csv"]
    assert files(top / "mine") == before
    assert len(result["opened"]) == 10  # Stray files alone are no reason to refuse.


def linked(path, target):
    Path(path).symlink_to(Path(path).rename(target).absolute())


def test_trust_follows_a_link_and_a_command_that_does_not_need_the_file_goes_on():
    linked("lone/checkpoint.pt", "elsewhere.pt")
    assert cli("eval", "lone") == 0
    with pytest.raises(UserError, match=r"checkpoint\.pt is a link.*--trust"):
        dqn.resume("lone", total_steps=24)
    before = Path("elsewhere.pt").read_bytes()
    assert dqn.resume("lone", total_steps=24, trust=True).summary["env_steps"] == 24
    assert Path("elsewhere.pt").read_bytes() == before
    linked("group/seed_1", "seed")
    assert dqn.Run("group", trust=True).seeds[1].policy.act([0, 0, 0, 0]) in (0, 1)


def test_the_users_own_links_and_those_within_a_run_are_followed(top):
    Path("config.yaml").write_text("a project: of the user's")
    Path("runs").symlink_to(top.parent / f"{top.name}_scratch", target_is_directory=True)
    Path("runs").resolve().mkdir()
    Path("runs/latest").symlink_to(top / "lone")
    linked("lone/policy.pt", "lone/kept.pt")
    assert dqn.load("runs/latest").act([0, 0, 0, 0]) in (0, 1)
    assert cli("resume", "runs/latest", "total_steps=24") == 0
    assert cli("report", "runs", "--out", "runs/report") == 0


def test_a_pipe_in_the_place_of_a_file_is_not_waited_on():
    Path("lone/policy.pt").unlink()
    os.mkfifo("lone/policy.pt")
    with pytest.raises(UserError, match="not a plain file"):
        dqn.load("lone")


def start_again(run):
    for file in [*Path(run).glob("*.pt"), Path(run, "summary.json")]:
        file.unlink()
    return cli("resume", run)


def edit(run, **changes):
    file = Path(run, "config.yaml")
    file.write_text(yaml.safe_dump(yaml.safe_load(file.read_text()) | changes))


def test_only_the_users_own_init_from_is_read_by_a_resume(top, capsys):
    shutil.copytree("lone", "theirs")
    edit("theirs", init_from=str(top / "lone"))
    assert cli("resume", "theirs", "total_steps=24") == 0
    # It went back to its sender, and has come again without its checkpoint.
    assert start_again("theirs") == 2
    assert "init_from=" in capsys.readouterr().err
    assert cli("resume", "theirs", "--trust") == 0
    assert start_again("theirs") == 0


def test_a_run_may_bring_its_data_along(top):
    data = yaml.safe_load(Path("logged/config.yaml").read_text())["data"]
    edit("logged", data=data | {"source": str(shutil.copy(top / "log.csv", top / "logged"))})
    assert cli("resume", "logged", "total_steps=24") == 0


def test_a_link_does_not_borrow_the_id_of_the_users_own_run(capsys):
    assert cli("resume", "logged", "total_steps=24", "--trust") == 0
    shutil.copytree("logged", "theirs")
    assert cli("resume", "theirs") == 0
    linked("theirs/run.id", "id")
    assert cli("resume", "theirs") == 2
