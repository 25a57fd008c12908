"""Each kind of foreign code here only leaves a file behind, to show that it ran."""

import json
import shutil
import sys
from pathlib import Path

import pytest
import torch
import yaml
from harness import TINY, command, settings
from run_tools import cli, files, go_on, stopped_run, tiny

import dqn
from dqn.api.launch import start
from dqn.common.errors import UserError
from dqn.config.compose import compose
from dqn.runs.folder import RunFolder
from dqn.runs.trust import foreign_code

MODULE = """
from pathlib import Path
import gymnasium
from torch import nn

Path(__file__).with_name("ran").touch()

def make(**kwargs):
    return gymnasium.make("CartPole-v1", **kwargs)

class Wrapper(gymnasium.Wrapper):
    pass

class Torso(nn.Flatten):
    pass
"""


@pytest.fixture
def project(tmp_path, monkeypatch):
    """The working folder, with a module `marker` that nothing has imported."""
    folder = tmp_path / "project"
    folder.mkdir()
    (folder / "marker.py").write_text(MODULE)
    monkeypatch.chdir(folder)
    monkeypatch.setattr(sys, "path", list(sys.path))
    yield folder
    sys.modules.pop("marker", None)


def forget(project):
    """As in a new process."""
    sys.modules.pop("marker")
    sys.path.remove(str(project))
    (project / "ran").unlink()


@pytest.fixture(scope="module")
def plain_run(tmp_path_factory):
    return stopped_run(tiny(tmp_path_factory.mktemp("plain"))).path


@pytest.fixture
def run(plain_run, project):
    sys.path.append(str(project))
    return RunFolder(shutil.copytree(plain_run, project / "run"))


def edit(run, key, change):
    config = run.load_config()
    merges = isinstance(config[key], dict) and "_target_" not in change
    run.save_config(config | {key: config[key] | change if merges else change})


@pytest.mark.parametrize(
    ("key", "change"),
    [
        ("torso", {"_target_": "marker.Torso"}),
        ("torso", {"hidden": [{"_target_": "marker.make"}]}),
        ("torso", {"_target_": "dqn.config.instantiate.resolve", "name": "marker.make", "key": ""}),
        ("optimizer", {"_target_": "torch.optim.Adam.__init__"}),
        ("lr_schedule", {"_target_": "marker.make", "_partial_": True}),
        ("env", {"id": "marker:make"}),
        ("env", {"id": "marker:CartPole-v1"}),
        ("env", {"wrappers": ["marker.Wrapper"]}),
        ("env", {"wrappers": [{"_target_": "marker.Wrapper"}]}),
        ("env", {"kwargs": {"render_mode": {"_target_": "marker.make"}}}),
    ],
)
def test_a_strangers_config_runs_nothing(key, change, run, project, capsys):
    edit(run, key, change)
    before = files(project)
    with pytest.raises(UserError, match="code from outside dqn"):
        dqn.load(run.path)
    for name in ("eval", "resume"):
        assert cli(name, run.path) == 2
        assert "--trust" in capsys.readouterr().err
    assert files(project) == before


def test_the_users_word_opens_it(run, project):
    edit(run, "env", {"wrappers": ["marker.Wrapper"]})
    assert cli("eval", run.path, "--trust") == 0
    assert (project / "ran").exists()
    assert cli("eval", run.path) == 2
    assert cli("resume", run.path, "--trust") == 0
    assert cli("eval", run.path) == 0


def test_an_interpolation_stays_text(run, monkeypatch):
    monkeypatch.setenv("DUELING", "mean")
    edit(run, "dueling", "${oc.env:DUELING}")
    with pytest.raises(UserError, match=r"dueling='\$\{oc.env:DUELING\}' is impossible"):
        dqn.load(run.path)


@pytest.mark.parametrize(
    "line", ["x: !!python/object/apply:marker.make []", "x: &a [1, 2]\ny: [*a, *a]"]
)
def test_a_stored_config_is_plain_data(line, run, project):
    run.config.write_text(f"{run.config.read_text()}{line}\n")
    with pytest.raises(UserError, match=r"config\.yaml is damaged"):
        dqn.load(run.path, trust=True)
    assert not (project / "ran").exists()


class Touches:
    def __reduce__(self):
        return Path.touch, (Path("ran"),)


def test_a_pickled_object_is_refused_even_with_trust(run, project):
    for file in (run.checkpoint, run.policy()):
        torch.save({"format_version": 1, "weights": Touches()}, file)
    for opening in (
        lambda: dqn.load(run.path, trust=True),
        lambda: go_on(run.path, trust=True),
        lambda: start(tiny(project / "new", init_from=str(run.path))),
    ):
        with pytest.raises(UserError, match="pickled objects"):
            opening()
    assert not (project / "ran").exists()
    torch.load(run.policy(), weights_only=False)
    assert (project / "ran").exists()


def test_a_link_does_not_lead_a_resume_out_of_its_folder(tmp_path):
    group = stopped_run(tiny(tmp_path / "group", seeds=2))
    seed = group.member(1).path
    seed.symlink_to(seed.rename(tmp_path / "elsewhere"))
    with pytest.raises(UserError, match="seed_1 is a link"):
        go_on(group.path)


def test_shipped_envs_need_no_trust():
    files = Path(dqn.__file__).parent.parent.glob("configs/env/*.yaml")
    nodes = [yaml.safe_load(file.read_text()).get("env", {}) for file in files]
    nodes = [settings(*TINY).env | node for node in nodes if node.get("id") != "???"]
    assert len(nodes) > 8
    assert foreign_code({"envs": nodes}) == []


@pytest.fixture
def own_run(project):
    parts = ("env=gym", "env.id=marker:make", "+env.kwargs.max_episode_steps=20")
    parts += ("env.wrappers=[marker.Wrapper]", "torso._target_=marker.Torso")
    stopped_run(compose(*TINY, *parts, "device=cpu", "run_dir=run"), 100)
    forget(project)
    return RunFolder(project / "run")


def test_the_users_own_run_opens_from_any_folder(own_run, project, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    moved = shutil.move(own_run.path, tmp_path / "moved")
    assert cli("resume", moved, "total_steps=150") == 0
    result = command("eval", moved, "--json")
    assert len(json.loads(result.stdout)["returns"]) == 2


def test_the_users_own_run_opens_in_a_project_that_moved(own_run, project, monkeypatch):
    monkeypatch.chdir(project.rename(project.with_name("renamed")))
    assert dqn.load("run").act([0, 0, 0, 0]) in (0, 1)


def test_trust_covers_one_run_as_it_was_trained(own_run, project, monkeypatch, tmp_path):
    twin = RunFolder(shutil.copytree(own_run.path, tmp_path / "twin"))
    (twin.path / "run.id").write_text("a stranger's run, which names the same code")
    changed = RunFolder(shutil.copytree(own_run.path, tmp_path / "changed"))
    edit(changed, "env", {"kwargs": {"max_episode_steps": 21}})
    assert cli("eval", twin.path) == cli("eval", changed.path) == 2
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "another account"))
    assert cli("eval", own_run.path) == 2
    assert not (project / "ran").exists()
