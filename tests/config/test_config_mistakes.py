"""Config files as people save them, and the one message that each mistake gets."""

import re

import pytest
from harness import TINY
from run_tools import cli, tiny

from dqn.api.running import launch
from dqn.api.stored import open_settings
from dqn.common.errors import UserError
from dqn.config.building.parts import build_env, build_eval_env
from dqn.runs.folder import RunFolder

HEADER = "# @package _global_\n"
EXPERIMENT = f"""{HEADER}defaults:
  - override /env: atari
env:
  game: ms_pacman
total_steps: 3000000
"""


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def save(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + EXPERIMENT.replace("\n", "\r\n").replace("3000000", "3e6"),
        "# Für Zoë\n" + EXPERIMENT.replace("3000000", "3_000_000").replace("ms_pacman", "MsPacman"),
        "---\n" + EXPERIMENT.replace("ms_pacman", "ALE/MsPacman-v5").rstrip(),
    ],
)
def test_an_experiment_reads_the_same_however_it_is_saved(text, tmp_path, monkeypatch):
    started, folder = [], tmp_path / "lr=1 (copy 2)"
    monkeypatch.setattr(launch, "start", started.append)
    save(folder / "experiment/mine.yaml", text)
    assert cli("train", "seed=3", "--config-dir", folder, "experiment=mine", "run_dir=a=b, c") == 0
    [settings] = started
    assert (settings.total_steps, settings.seed, settings.run_dir) == (3_000_000, 3, "a=b, c")
    assert build_env(settings).game == "ms_pacman"


def test_a_stored_config_reads_the_same_however_it_is_saved(tmp_path):
    run, original = RunFolder(tmp_path), tiny("1e6")
    run.save_config(original.model_dump())
    text = run.config.read_text()
    typed = text.replace("total_steps: 400", "total_steps: 4e2").replace("1.0e-05", "1e-5")
    assert "4e2" in typed and "1e-5" in typed
    for content in (f"\ufeff# é\n{text}".replace("\n", "\r\n"), text.encode("utf-16"), typed):
        save(run.config, content)
        assert open_settings(run) == original
    save(run.config, f"{text}total_steps: 900\n")
    with pytest.raises(UserError, match="'total_steps' appears twice at line"):
        open_settings(run)


def assert_refused(arguments, message, folder, capsys):
    before = set(folder.rglob("*"))
    assert cli("train", *TINY, *arguments.split()) == 2
    assert re.fullmatch(f"dqn: .*{message}.*\n", capsys.readouterr().err)
    assert set(folder.rglob("*")) == before


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("+gama=0.9", "unknown key 'gama'. Did you mean 'gamma'"),
        ("replay.capacty=5", "Did you mean 'replay.capacity'"),
        ("gamma=2", "gamma=2 is impossible"),
        ("env=atari env.workers=atuo", "workers='atuo' is .* 'auto', or a whole number"),
        ("head=hl_gauss head.low=x", "head.low='x' is .* 'auto', or a number"),
        ("env=cartpol", "unknown env 'cartpol'. Did you mean 'cartpole'"),
        ("env=gym", "env.id needs a value"),
        (f"env=gym env.id=no_{'such_' * 60}module:Env", "there is no module"),
        ("env=atari env.game=pongg", "unknown Atari game 'pongg'. Did you mean 'pong'"),
        ("env=gym env.id=Pendulum-v1 learner=tabular", "continuous"),
        ("device=cuda:99", "device=cuda:99 is not available"),
        ("replay.capacity=1e13", r"needs .* bytes\), and .* of memory is free"),
        ("init_from=nowhere", "init_from: .*nowhere is not a run folder"),
        ("env=taxi precision=bfloat16", "learner=tabular has no use for precision"),
        ("optimizer._target_=torch.optim.LBFGS", "LBFGS cannot take a step"),
        ("+experiment=dqn", "Type experiment=dqn with no plus"),
        ("hindsight=null", "To have none, type hindsight=none"),
        ("torso=3", "torso takes the name of an option: auto, "),
    ],
    ids=lambda text: text[:30],
)
def test_a_mistake_gets_one_line_and_leaves_no_folder(arguments, message, tmp_path, capsys):
    assert_refused(arguments, message, tmp_path, capsys)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("experiment/mine", "lr: 0.1\n", "would be ignored: its first line"),
        ("experiment/dqn", f"{HEADER}lr: 0.1\n", "dqn.yaml would be ignored"),
        ("config", "lr: 0.1\n", "config.yaml would be ignored"),
        ("experiment/mine", f"{HEADER}preset: {{capacty: 5}}\n", "mean 'preset.capacity'"),
        ("experiment/mine", f"{HEADER}env: acrobot\n", "override /env: acrobot"),
        ("experiment/mine", f"{HEADER}defaults: [env: acrobot]\n", "override /env: acrobot"),
        ("experiment/mine", f"{HEADER}env:\n  id:\xa0Acrobot-v1\n", r"\\xa0.*plain spaces"),
        ("experiment/mine", f"{HEADER}lr: 0.1\nlr: 0.2\n", "duplicate key lr"),
        ("experiment/mine", f"{HEADER}lr: 0.1\n".encode("utf-16"), "Save it as UTF-8"),
    ],
)
def test_a_file_is_never_silently_ignored(name, content, message, tmp_path, capsys):
    save(tmp_path / f"conf/{name}.yaml", content)
    choice = name.replace("/", "=") if "/" in name else ""
    assert_refused(f"--config-dir conf {choice}", message, tmp_path, capsys)


def test_an_argument_changed_for_evaluation_leaves_the_others_as_they_are():
    lake = ("env=frozen_lake", "+env.kwargs.is_slippery=false", "+env.kwargs.map_name=4x4")
    changed = tiny("run", *lake, "+eval.env.kwargs.map_name=8x8")
    assert build_eval_env(changed).kwargs == {"is_slippery": False, "map_name": "8x8"}
    other = tiny("run", *lake, "+eval.env.id=Taxi-v4", "+eval.env.kwargs.is_rainy=true")
    assert build_eval_env(other).kwargs == {"is_rainy": True}
