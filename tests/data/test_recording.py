"""What is recorded is what was played, in every format, and Minari agrees."""

import dataclasses
import json

import gymnasium
import gymnasium.spaces as gym
import minari
import numpy as np
import pandas as pd
import pytest
from harness import log_of
from minari.data_collector import EpisodeBuffer

import dqn
from dqn.cli import record
from dqn.common.errors import UserError
from dqn.data import DataSet, LoggedEpisode, write
from dqn.envs.actions import Actions
from dqn.envs.fields import fields_of
from dqn.envs.spaces import Spaces

FORMATS = ["log.csv", "log.parquet", "tests/log-v0"]
IMAGE = gym.Box(0, 255, (32, 32, 3), np.uint8)
KINDS = {
    "vector": (gym.Box(-np.inf, np.inf, (3,)), gym.Discrete(3, start=-1), False),
    "masked": (gym.Discrete(9, start=2), gym.Discrete(3), True),
    "nested": (
        gym.Dict({"=z": gym.MultiBinary(2), "a": gym.Tuple([gym.MultiDiscrete([3, 4]), IMAGE])}),
        gym.MultiDiscrete([2, 3]),
        True,
    ),
}


@pytest.fixture(autouse=True)
def in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "minari"))


def played(kind):
    observations, actions, masked = KINDS[kind]
    spaces = Spaces(tuple(fields_of(observations)), Actions.of(actions), masked=masked)
    rng, episodes = np.random.default_rng(0), []
    for steps, terminated in [(3, True), (1, False), (2, False)]:
        frames = [
            rng.normal(size=(steps + 1, 3)) * [1e-20, 1, 1e20]
            if field.dtype == "float32"
            else rng.integers(field.low, field.high + 1, (steps + 1, *field.shape))
            for field in spaces.fields
        ]
        frames = [x.astype(field.dtype) for x, field in zip(frames, spaces.fields, strict=True)]
        taken = rng.integers(spaces.actions.count, size=steps + 1)
        masks = rng.random((steps + 1, spaces.actions.count)) < 0.5
        masks[np.arange(steps + 1), taken] = True
        masks[-1] |= terminated
        rewards = rng.normal(size=steps)
        episodes.append(
            LoggedEpisode(frames, taken[:-1], rewards, terminated, masks if masked else None)
        )
    return spaces, episodes


@pytest.mark.slow
@pytest.mark.parametrize("out", FORMATS)
@pytest.mark.parametrize("kind", KINDS)
def test_episodes_come_back_without_loss(kind, out):
    spaces, episodes = played(kind)
    write(out, spaces, episodes)
    expected, log = log_of(spaces, episodes), DataSet(out).load(spaces)
    assert log.fingerprint == expected.fingerprint
    np.testing.assert_allclose(log.returns, expected.returns, 1e-15)
    assert not log.notes


@pytest.mark.parametrize("out", FORMATS[1:])
def test_an_image_keeps_its_shape_with_no_env(out):
    spaces, episodes = played("nested")
    write(out, spaces, episodes)
    log = DataSet(out).load()
    assert [(f.path, f.shape) for f in log.spaces.fields] == [
        (f.path, f.shape) for f in spaces.fields
    ]
    assert log.fingerprint == log_of(spaces, episodes).fingerprint


def test_a_spreadsheet_finds_no_formula(tmp_path):
    write("log.csv", *played("nested"))
    frame = pd.read_csv("log.csv")
    assert all(name[0].isalpha() for name in frame.columns)
    assert all(kind.kind in "if" for kind in frame.dtypes)


@pytest.mark.parametrize("out", FORMATS)
def test_nothing_is_overwritten_or_left_half_written(tmp_path, out):
    spaces, episodes = played("vector")

    def failing():
        yield episodes[0]
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        write(out, spaces, failing())
    assert not [path for path in tmp_path.rglob("*") if path.name != "minari"]
    write(out, spaces, episodes)
    with pytest.raises(UserError, match="already exists"):
        write(out, spaces, episodes[:1])
    assert DataSet(out).load().episodes == 3


def test_ours_opens_in_minari():
    spaces, episodes = played("nested")
    write("tests/log-v0", spaces, episodes)
    assert list(minari.list_local_datasets()) == ["tests/log-v0"]
    theirs = minari.load_dataset("tests/log-v0")
    assert (theirs.total_episodes, theirs.total_steps) == (3, 6)
    assert theirs.action_space == KINDS["nested"][1]
    np.testing.assert_array_equal(theirs[0].observations["a"][1], episodes[0].frames[2])
    assert theirs[0].actions.tolist() == [list(divmod(each, 3)) for each in episodes[0].actions]
    assert (theirs[2].terminations.tolist(), theirs[2].truncations.tolist()) == ([0, 0], [0, 1])


def by_minari(name="theirs-v0", data_format="hdf5", **changes):
    observations = np.arange(12, dtype=np.float32).reshape(3, 4) / 100
    episode = EpisodeBuffer(
        observations=observations,
        actions=np.array([1, 0]),
        rewards=[1.0, 2.0],
        terminations=[False, True],
        truncations=[False, False],
        infos={},
    )
    with pytest.warns(UserWarning, match="is set to None"):
        minari.create_dataset_from_buffers(
            name,
            [episode, dataclasses.replace(episode, **changes)],
            "CartPole-v1",
            data_format=data_format,
        )
    return name


@pytest.mark.parametrize("data_format", ["hdf5", "arrow"])
def test_a_data_set_that_minari_wrote_is_read(data_format):
    name = by_minari(data_format=data_format, terminations=[False] * 2, truncations=[False, True])
    log = DataSet(name).load()
    assert log.reward.tolist() == [0, 1, 2] * 2
    assert log.terminal.tolist() == [0, 0, 1, 0, 0, 0]
    assert log.action[~log.last].tolist() == [1, 0] * 2
    assert log.frames[0][5, 3] == np.float32(0.11)


def test_a_data_set_that_minari_wrote_trains():
    keys = {"experiment": "offline", "data": by_minari(), "total_steps": 100, "run_dir": "run"}
    policy = dqn.train("CartPole-v1", **keys).policy
    assert policy.act_batch(np.arange(8).reshape(2, 4) / 100).tolist() == [1, 0]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"observations": np.zeros((2, 4), np.float32)}, r"observations have shape \(2, 4\)"),
        ({"terminations": [False, False]}, "has no end"),
        ({"terminations": [True, True]}, "at step 0, it ends, but more steps follow"),
        ({"actions": np.array([0, 2])}, "at step 1, there is no such action"),
        ({"rewards": [np.nan, 0]}, "at step 0, the reward is not finite"),
    ],
)
def test_what_minari_does_not_check_is_checked(changes, message):
    with pytest.raises(UserError, match=f"episode 1: .*{message}"):
        DataSet(by_minari(**changes)).load()


def test_a_data_set_is_never_downloaded_and_its_env_never_made(tmp_path):
    with pytest.raises(UserError, match="minari download absent-v0"):
        DataSet("absent-v0").load()
    file = tmp_path / "minari" / by_minari() / "data" / "metadata.json"
    facts = json.loads(file.read_text())
    del facts["action_space"]
    file.write_text(json.dumps(facts))
    with pytest.raises(UserError, match="does not state its observation and action spaces"):
        DataSet("theirs-v0").load()


class Counter(gymnasium.Env):
    """Adds up its actions, of which it forbids one. It ends at 5, and is cut after 4 steps."""

    observation_space, action_space = gym.Box(0, 9, (2,)), gym.Discrete(3)

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.total = self.steps = 0
        return self.shown()

    def shown(self):
        return np.float32([self.total, self.steps]), {"action_mask": np.arange(3) != self.total % 3}

    def step(self, action):
        self.total, self.steps = self.total + action, self.steps + 1
        observation, info = self.shown()
        return observation, action / 3, self.total >= 5, self.steps == 4, info


def test_a_name_that_cannot_be_written_is_refused_before_anything_is_played(tmp_path):
    (tmp_path / "file").touch()
    for out, message in [("log.txt", "neither a .csv"), ("file/log.csv", "not a folder")]:
        with pytest.raises(UserError, match=message):
            dqn.record("no such run", out)


def test_a_recording_is_what_the_env_and_the_policy_did(capsys):
    run = dqn.train(Counter, total_steps=32, run_dir="run", overrides=["eval.num_envs=3"])
    written = dqn.record(run, "random.parquet", 20, epsilon=1, env=Counter)
    rows = pd.read_parquet(written)
    assert rows.groupby("episode").size().tolist() == written.lengths.tolist()
    assert len(written.returns) == 20
    assert (rows.next_obs_0 == rows.obs_0 + rows.action).all()
    assert (rows.reward == rows.action / 3).all()
    assert (rows.terminated == (rows.next_obs_0 >= 5)).all()
    assert (rows.truncated == (rows.next_obs_1 == 4)).all()
    assert (rows.terminated & rows.truncated).any()
    assert (rows.next_action_mask_1 == (rows.next_obs_0 % 3 != 1)).all()

    record.main(["run", "--out", "greedy.csv", "--episodes", "2", "--max-steps", "2"])
    assert "4 transitions in 2 episodes" in capsys.readouterr().out
    rows = pd.read_csv("greedy.csv")
    masks = rows.filter(regex="^action_mask").to_numpy()
    assert (run.policy.act_batch(rows[["obs_0", "obs_1"]].to_numpy(), masks) == rows.action).all()
    assert rows.truncated.tolist() == [0, 1, 0, 1]
