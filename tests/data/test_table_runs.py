"""A run on a table of numbered states, as the command line starts and resumes it."""

from contextlib import nullcontext

import numpy as np
import pandas as pd
import pytest

import dqn
from dqn.cli import resume
from dqn.common.errors import UserError

STATES = pd.DataFrame({"state": [0, 1, 2, 4] * 10, "action": [0, 1] * 20, "reward": 1.0})
STATES["terminated"] = STATES.state == 4


@pytest.fixture(autouse=True)
def _in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path))
    monkeypatch.chdir(tmp_path)


def test_a_run_follows_its_file_and_takes_its_row_with_an_env(tmp_path, monkeypatch):
    STATES.to_csv(name := "données (1).csv")
    keys = {"experiment": "offline", "total_steps": 8, "eval": {"every": 0, "episodes": 1}}
    run = dqn.train("FrozenLake-v1", overrides=[f"data.source={name}"], run_dir="run", **keys)
    np.testing.assert_array_equal(run.policy.q_values(np.float32([2])), run.policy.q_values(2))
    assert run.policy.act_batch([[0], [4]]).tolist() == [run.policy.act(0), run.policy.act([4])]

    (tmp_path / name).rename("moved, too.csv")
    with pytest.raises(UserError, match=r"has moved, resume it with data\.source"):
        resume.main(["run", "total_steps=16"])
    STATES.assign(reward=2).to_csv("other.csv")
    with pytest.raises(UserError, match="the data has changed"):
        resume.main(["run", "total_steps=16", "data.source=other.csv"])
    resume.main(["run", "total_steps=16", "data.source=moved, too.csv"])
    monkeypatch.chdir("run")
    assert dqn.resume(tmp_path / "run", total_steps=24).summary["env_steps"] == 24


@pytest.mark.parametrize("consent", [[], ["--trust"], ["data.source=mine.csv"], "own"])
def test_a_strangers_run_does_not_start_on_a_file_that_it_names(tmp_path, monkeypatch, consent):
    STATES.to_csv("mine.csv")
    keys = {"experiment": "offline", "total_steps": 8, "eval": {"every": 0, "episodes": 1}}
    dqn.train("FrozenLake-v1", data="mine.csv", run_dir="run", cpu_graphs=False, **keys)
    if consent != "own":
        monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "another account"))
    if not consent:  # Loading opens no data.
        assert dqn.load("run").act(0) in range(4)
    for file in [*tmp_path.glob("run/*.pt"), tmp_path / "run/summary.json"]:
        file.unlink()
    with nullcontext() if consent else pytest.raises(UserError, match=r"mine\.csv.*data\.source"):
        resume.main(["run", *([] if consent == "own" else consent)])
    assert (tmp_path / "run/policy.pt").exists() == bool(consent)
