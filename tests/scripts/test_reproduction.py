import csv
import importlib.util
import itertools
import json
from pathlib import Path

import pytest
import torch
from harness import settings
from PIL import Image

from dqn.config.building.build import build_loop
from dqn.config.building.parts import build_env
from dqn.envs import Envs

ROOT = Path(__file__).parents[2]
spec = importlib.util.spec_from_file_location("reproduce", ROOT / "scripts" / "reproduce.py")
reproduce = importlib.util.module_from_spec(spec)
spec.loader.exec_module(reproduce)


@pytest.mark.slow
def test_a_study_replaces_its_rows_and_trains_again_only_with_new_settings(tmp_path, monkeypatch):
    short = "env=minatar num_envs=8 total_steps=400 eval.every=200 eval.final_episodes=3"
    study = reproduce.Study({"nothing": f"{short} eval.episodes=2"}, ("breakout",), 1)
    monkeypatch.setitem(reproduce.STUDIES, "ablation", study)
    for folder in ("data", "images"):
        (tmp_path / folder).mkdir()
    file = tmp_path / "data" / "ablation.csv"
    old = "nothing,breakout,0,7,99.0,1,\nnoise,breakout,4,7,5.0,1,2.5\n"
    file.write_text(",".join(reproduce.Point._fields) + "\n" + old)
    command = ["ablation", "--runs", str(tmp_path / "runs"), "--docs", str(tmp_path)]
    reproduce.main(command)

    runs = reproduce.load(file)
    (folder,) = (tmp_path / "runs" / "ablation").glob("nothing_breakout_0_*")
    assert runs["noise", "breakout", 4] == [("noise", "breakout", 4, 7, 5.0, 1, 2.5)]
    first, last = runs["nothing", "breakout", 0]
    summary = json.loads((folder / "summary.json").read_text())
    assert last[3:6] == (summary["env_steps"], round(summary["eval_return_mean"], 2), 3)
    episodes = list(csv.reader((folder / "episodes.csv").read_text().splitlines()))[1:]
    later = [float(row[2]) for row in episodes if int(row[0]) > first.step]
    assert last.training_return == pytest.approx(sum(later) / len(later), abs=0.005)
    assert Image.open(tmp_path / "images" / "minatar_ablation.png").width == 460

    with monkeypatch.context() as patched:
        patched.setattr("dqn.api.running.launch.train", pytest.fail)
        reproduce.main([*command, "--games", "MinAtar/Breakout-v1"])
    assert reproduce.load(file) == runs

    study.agents["nothing"] += " eval.every=0"
    reproduce.main(command)
    assert len(reproduce.load(file)["nothing", "breakout", 0]) == 1
    assert len(list(folder.parent.iterdir())) == 2


def test_seeds_that_train_together_each_get_their_own_rows(tmp_path, monkeypatch, capsys):
    short = "env=minatar num_envs=8 total_steps=200 eval.every=0 eval.final_episodes=9"
    monkeypatch.setitem(reproduce.STUDIES, "der", reproduce.Study({"it": short}, ("breakout",), 1))
    (tmp_path / "data").mkdir()
    command = ["der", "--together", "--runs", str(tmp_path), "--docs", str(tmp_path), "--seeds"]
    with pytest.raises(SystemExit):
        reproduce.main([*command, "1", "3"])
    assert "follow one another" in capsys.readouterr().err
    reproduce.main([*command, "1", "2"])
    (folder,) = (tmp_path / "der").iterdir()
    runs = reproduce.load(tmp_path / "data" / "der.csv")
    assert [seed for _, _, seed in runs] == [1, 2]
    for (_, _, seed), [point] in runs.items():
        summary = json.loads((folder / f"seed_{seed - 1}" / "summary.json").read_text())
        assert point.evaluation_return == round(summary["eval_return_mean"], 2)


def test_an_unknown_game_is_refused_before_any_other_is_trained(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(reproduce, "train", pytest.fail)
    (tmp_path / "data").mkdir()
    with pytest.raises(SystemExit):
        reproduce.main(["der", "--docs", str(tmp_path), "--games", "pong", "boxng"])
    assert "unknown Atari game 'boxng'" in capsys.readouterr().err


@pytest.mark.parametrize("name", reproduce.STUDIES)
def test_each_agent_of_a_study_plays_its_game(name):
    study = reproduce.STUDIES[name]
    for overrides, game in zip(study.agents.values(), itertools.cycle(study.games)):
        assert build_env(settings(*overrides.split(), f"env.game={game}")).game == game


def test_drq_learns_the_same_without_its_target_network():
    small = "experiment=drq env.screen_size=20 torso.hidden=[8] batch_size=4 warmup_steps=15"

    def weights(*overrides):
        config = settings(*small.split(), "total_steps=25", "replay.capacity=50", *overrides)
        envs = Envs(build_env(config), 1)
        loop = build_loop(config, envs, torch.device("cpu"))
        loop.run()
        envs.close()
        assert loop.learner.updates > 5
        return loop.learner.network.state_dict()

    torch.testing.assert_close(weights("target=online"), weights(), rtol=0, atol=0)
