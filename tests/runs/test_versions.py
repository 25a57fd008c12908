"""A run notes its commits and packages, and a checkout can make git run nothing."""

import importlib.metadata
import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest
from harness import TINY

import dqn
from dqn.runs.folder import RunFolder
from dqn.runs.git import commit_of, working_checkout
from dqn.runs.versions import load_versions, note_versions, present_versions

pytestmark = pytest.mark.skipif(not shutil.which("git"), reason="needs git")


def git(*arguments):
    command = ["git", "-c", "user.name=a", "-c", "user.email=a@example.com", *arguments]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout.strip()


@pytest.fixture(autouse=True)
def top(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv("XDG_CONFIG_HOME", raising=False)
    (top := tmp_path / "project").mkdir()
    monkeypatch.chdir(top)
    Path("code.py").write_text("a = 1\n")
    git("init", "-b", "secret-branch")
    git("remote", "add", "origin", str(tmp_path / "secret-remote"))
    git("add", ".")
    git("commit", "-m", "secret message")
    return top


def test_a_run_notes_its_versions_and_a_resume_those_that_changed(top, capsys):
    run = dqn.train("cartpole", overrides=TINY, cpu_graphs=False, run_dir="run")
    (first,) = run.versions
    assert first["git"]["working_folder"] == {"commit": git("rev-parse", "HEAD"), "dirty": False}
    for name in ("torch", "hydra-core", "ale-py"):
        assert first["packages"][name] == importlib.metadata.version(name)
    text = Path("run/versions.json").read_text()
    assert json.loads(text) == [first]
    assert "secret" not in text and "/" not in text
    run = dqn.resume(run, total_steps=420)
    assert run.versions == [first]
    assert "Changed since" not in capsys.readouterr().out

    Path("run/versions.json").write_text(text.replace('"torch": "', '"torch": "0.'))
    Path("code.py").write_text("a = 2\n")
    old, new = dqn.resume(run, total_steps=440).versions
    assert (old["step"], new["step"]) == (0, run.summary["env_steps"])
    assert new["git"]["working_folder"]["dirty"]
    assert "git.working_folder, torch." in capsys.readouterr().out


@pytest.mark.parametrize("content", ["", "{}", '[{"step": "x"}]'])
def test_a_damaged_file_starts_again_and_lost_steps_are_forgotten(top, content):
    (top / "versions.json").write_text(content)
    for step in (30, 20):
        note_versions([RunFolder(top)], present_versions(), step)
        assert [entry.step for entry in load_versions(RunFolder(top))] == [step]


def test_only_changes_to_tracked_files_count(top):
    Path("untracked").write_text("")
    os.utime("code.py", (1, 1))
    assert commit_of(top)["dirty"] is False
    git("add", "untracked")
    assert commit_of(top)["dirty"] is True
    git("worktree", "add", "other")
    Path("other/below").mkdir()
    os.chdir("other/below")
    found = commit_of(working_checkout())
    assert found == {"commit": git("rev-parse", "HEAD"), "dirty": False}


def test_without_git_or_a_commit_there_is_none(top, monkeypatch):
    git("init", "empty")
    assert commit_of(top / "empty") is None
    Path("git").write_text(f"#!/bin/sh\n: > {top}/ran\n")
    Path("git").chmod(0o755)
    monkeypatch.setenv("PATH", ".")
    assert commit_of(top) is None and not Path("ran").exists()


def test_a_git_folder_that_came_with_a_run_is_passed_over(top):
    git("init", "theirs")
    Path("theirs/config.yaml").write_text("format_version: 3")
    os.chdir("theirs")
    assert working_checkout() == top


@pytest.mark.parametrize("trap", ["fsmonitor", "filter", "global filter", "hook", "submodule"])
def test_a_checkout_runs_nothing_where_git_status_would(top, trap):
    ran, script = top.parent / "ran", top / ".git" / "script"
    script.write_text(f"#!/bin/sh\n: > {ran}\n")
    script.chmod(0o755)
    if trap == "fsmonitor":
        git("config", "core.fsmonitor", script)
    elif trap == "hook":
        Path(".git/hooks").mkdir(exist_ok=True)
        shutil.copy(script, ".git/hooks/post-index-change")
    elif trap == "submodule":
        git("clone", ".", "inner")
        git("add", "inner")
        git("commit", "-m", "inner")
        git("-C", "inner", "config", "core.fsmonitor", script)
    else:
        Path(".gitattributes").write_text("* filter=own")
        git("config", "--local" if trap == "filter" else "--global", "filter.own.clean", script)
    os.utime("code.py", (1, 1))
    index = Path(".git/index").read_bytes()
    assert commit_of(top) == {"commit": git("rev-parse", "HEAD"), "dirty": False}
    assert not ran.exists() and Path(".git/index").read_bytes() == index
    git("status")
    assert ran.exists()


def test_a_missing_commit_is_not_fetched(top):
    for key, value in [("promisor", "true"), ("uploadpack", f": > {top}/ran; :")]:
        git("config", f"remote.origin.{key}", value)
    Path(".git/HEAD").write_text("1" * 40)
    assert commit_of(top) == {"commit": "1" * 40, "dirty": None}
    assert not Path("ran").exists()
