"""Each kind of foreign code here only leaves a file behind, to show that it ran."""

import copy
import json
import random
import shutil
import sys
from pathlib import Path

import pytest
import torch
import yaml
from harness import TINY, command, settings
from run_tools import cli, files, go_on, stopped_run, tiny

import dqn
from dqn.api.running.launch import start
from dqn.api.stored import open_settings
from dqn.common.errors import UserError
from dqn.config.building.parts import build_env, build_eval_env, part
from dqn.config.composing.compose import compose
from dqn.runs.folder import RunFolder
from dqn.runs.foreign import foreign_code
from dqn.runs.migrations import env as env_migrations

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
    if str(project) in sys.path:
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
        (
            "torso",
            {
                "_target_": "dqn.config.building.instantiate.resolve",
                "name": "marker.make",
                "key": "",
            },
        ),
        ("optimizer", {"_target_": "torch.optim.Adam.__init__"}),
        ("lr_schedule", {"_target_": "marker.make", "_partial_": True}),
        ("env", {"id": "marker:make"}),
        ("env", {"id": "marker:CartPole-v1"}),
        ("env", {"wrappers": ["marker.Wrapper"]}),
        ("env", {"wrappers": [{"_target_": "marker.Wrapper"}]}),
        ("env", {"kwargs": {"render_mode": {"_target_": "marker.make"}}}),
        ("env", {"kwargs": {"render_mode": "human"}}),
        ("env", {"kwargs": {b"render_mode": "human"}}),
        ("env", {"id": {"_target_": "dqn.envs.GymEnv", "_partial_": True}}),
        ("env", {"_target_": "dqn.envs.MDPFileEnv", "file": "marker.py"}),
        ("env", {b"wrappers": ["marker.Wrapper"]}),
        ("env", {b"id": "marker:make"}),
        ("encoder", {b"_target_": "marker.make"}),
        ("encoder", {"_target_": "dqn.envs.GymEnv"}),
        ("torso", {"_target_": "<torso: Mine>", "file": "the sender's choice"}),
        ("eval", {"env": {"id": "marker:make"}}),
        ("eval", {"env": {b"wrappers": ["marker.Wrapper"]}}),
        ("losses", {"extra": {"_target_": "marker.make"}}),
        ("callbacks", {b"extra": {b"_target_": "marker.make"}}),
    ],
)
def test_a_strangers_config_runs_nothing(key, change, run, project, capsys):
    edit(run, key, change)
    before = files(project)
    with pytest.raises(UserError, match="code from outside dqn"):
        dqn.load(run.path)
    for name, *options in (["eval"], ["resume"], ["export", "--out", "model.pt2"]):
        assert cli(name, run.path, *options) == 2
        assert "--trust" in capsys.readouterr().err
    assert files(project) == before


def test_the_builder_itself_refuses_what_was_not_trusted(run, project):
    edit(run, "torso", {"_target_": "torch.nn.Flatten"})
    opened = open_settings(run, trust=True)
    assert isinstance(part(opened.of_member(0), "torso"), torch.nn.Flatten)
    other = {"_target_": "marker.make"}
    for build in (
        lambda: part(opened.changed(torso=other), "torso"),
        lambda: part(opened.changed(torso=opened.torso | {"end_dim": [other]}), "torso"),
        lambda: part(opened.changed(losses={"extra": other}).of_member(1), "losses.extra"),
        lambda: build_env(opened.changed(env=opened.env | {"id": "marker:make"})),
        lambda: build_env(opened.changed(env=opened.env | {"wrappers": ["marker.Wrapper"]})),
        lambda: build_eval_env(opened.changed(eval=dict(opened.eval, env={"id": "marker:make"}))),
    ):
        with pytest.raises(UserError, match="code from outside dqn"):
            build()
    assert not (project / "ran").exists()


KEYS = ("_target_", "_partial_", "id", "wrappers", "kwargs", "env", "file", "data", "hidden", 1)
VALUES = (
    *("marker.make", "marker:make", b"marker.make", " marker:CartPole-v1", "${oc.env:HOME}"),
    *("dqn.envs.GymEnv", "dqn.networks.MLP", "torch.optim.SGD", "torch.optim.Optimizer", "<x: y>"),
    *(None, True, -1, 0, 3, 0.5, "", "auto", [], {}, {"marker.make"}, ["marker.Wrapper"]),
)


def random_entry(rng, depth=0):
    key = rng.choice(KEYS)
    value = copy.deepcopy(rng.choice(VALUES))
    if depth < 2 and rng.random() < 0.4:
        value = dict(random_entry(rng, depth + 1) for _ in range(rng.randint(1, 2)))
    key = key.encode() if isinstance(key, str) and rng.random() < 0.3 else key
    return key, [value] if rng.random() < 0.2 else value


def mappings(value):
    if isinstance(value, dict):
        yield value
        for child in value.values():
            yield from mappings(child)


def test_any_edit_gives_a_result_or_a_clear_error_and_imports_nothing(run, project, monkeypatch):
    rng, original, outcomes = random.Random(0), run.load_config(), []
    for _ in range(400):
        config = copy.deepcopy(original)
        for node in rng.sample(list(mappings(config)), rng.randint(1, 2)):
            key, value = random_entry(rng)
            node[rng.choice(list(node)) if node and rng.random() < 0.5 else key] = value
        # The file's reader has tests of its own, and takes most of the time.
        monkeypatch.setattr(RunFolder, "load_config", lambda _, config=config: config)
        try:
            opened = open_settings(run)
            dqn.load(run.path)
            for spec in filter(None, (build_env(opened), build_eval_env(opened))):
                assert spec.name
            outcomes.append("opened")
        except UserError as error:
            outcomes.append("untrusted" if "--trust" in str(error) else "refused")
        assert "marker" not in sys.modules, config
    assert min(map(outcomes.count, ("opened", "untrusted", "refused"))) > 20
    assert not (project / "ran").exists()


def test_a_seed_of_a_strangers_group_runs_nothing(project):
    sys.path.append(str(project))
    group = stopped_run(tiny(project / "group", seeds=2), 100)
    edit(group.member(1), "torso", {"_target_": "marker.Torso"})
    assert cli("eval", group.member(1).path) == 2
    start(tiny(project / "new", seeds=2, total_steps=100, init_from=str(group.path)))
    go_on(group.path, total_steps=150)
    assert not (project / "ran").exists()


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
    assert not any(foreign_code({"env": node}) for node in nodes)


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


@pytest.fixture
def format_1_run(project, tmp_path, monkeypatch):
    """With the id and the note that 0.1.0's `remember` gave this very config."""
    run = RunFolder(shutil.copytree(Path(__file__).parents[1] / "fixtures/format_1", "run"))
    text = run.config.read_text().replace("wrappers: []", "wrappers: [marker.Wrapper]")
    run.config.write_text(text)
    (run.path / "run.id").write_text("249a1052df3a7058ed2b11af63b8b7f6\n")
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "data"))
    note = tmp_path / "data/dqn/trusted"
    note.mkdir(parents=True)
    (note / "f02a74e07a07939c40aed179962624aa253f3c3bc2ed5d74531993336603d531").write_text(
        str(project)
    )
    monkeypatch.chdir(tmp_path)
    return RunFolder(project / "run")


def test_the_users_own_format_1_run_still_opens(format_1_run, project, monkeypatch):
    # A migration may change any node, and the note is of the nodes as they were.
    migrate = env_migrations.config_from_1
    monkeypatch.setattr(
        env_migrations,
        "config_from_1",
        lambda config: migrate(config | {"env": config["env"] | {"workers": 0}}),
    )
    assert cli("eval", format_1_run.path) == 0
    assert cli("resume", format_1_run.path) == 0
    assert yaml.safe_load(format_1_run.config.read_text())["format_version"] == 3
    forget(project)
    assert cli("eval", format_1_run.path) == 0


@pytest.mark.parametrize(
    ("line", "added"),
    [
        ("  rescale: true", "  !!binary X3RhcmdldF8=: marker.make"),
        ("  clip_steps: 0", "  env: {id: 'marker:make'}"),
        ("  frame_stack: 1", "  !!binary aWQ=: marker:make"),
    ],
)
def test_a_format_1_note_covers_nothing_that_was_added(line, added, format_1_run, project, capsys):
    text = format_1_run.config.read_text()
    format_1_run.config.write_text(text.replace(line, f"{line}\n{added}"))
    assert cli("eval", format_1_run.path) == 2
    assert "--trust" in capsys.readouterr().err
    assert not (project / "ran").exists()
