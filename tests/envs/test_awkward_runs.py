"""Whole runs on envs as people write them."""

import shutil
from pathlib import Path

import pytest
from awkward_envs import Careless, Count, Dials, Jobs, only_rig
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from harness import TINY

import dqn
from dqn.api.stored import open_settings
from dqn.common.errors import UserError
from dqn.config.building.parts import build_env
from dqn.envs import GymEnv
from dqn.runs.folder import RunFolder
from dqn.runs.migrations.env import config_from_1

# Made by format 1 and stopped halfway: `Jobs`, whose action_masks() it ignored, in NormalizeReward.
FORMAT_1 = Path(__file__).parents[1] / "fixtures" / "format_1_env"


def train(env, folder, *overrides):
    return dqn.train(env, overrides=[*TINY, "device=cpu", "threads=1", *overrides], run_dir=folder)


def test_a_rig_trains_evaluates_and_saves(tmp_path):
    run = train(lambda: only_rig(tmp_path), tmp_path / "run", "eval.every=100")
    assert run.summary["finished"] and len(run.evaluations["step"]) == 4
    assert set(run.episodes["return"]) == {3, 6, 10}
    assert run.policy.act([0, 0.5], [0, 1, 0]) == 1


def test_a_vector_env_trains_and_evaluates_on_whole_episodes(tmp_path):
    env = SyncVectorEnv([Count] * 3, autoreset_mode=AutoresetMode.SAME_STEP)
    run = train(env, tmp_path, "eval.every=100")
    assert set(run.episodes["return"]) == set(dqn.evaluate(run.policy, env)) == {3, 6, 10}
    assert not env.closed


def test_global_draws_give_one_run_however_often_it_is_evaluated(tmp_path):
    runs = [train(Careless, tmp_path / str(every), f"eval.every={every}") for every in (0, 100)]
    assert runs[0].summary["weights_sha256"] == runs[1].summary["weights_sha256"]


def test_a_run_of_format_1_resumes_with_its_env_as_it_was(tmp_path):
    folder = shutil.copytree(FORMAT_1, tmp_path / "run")
    spec = build_env(open_settings(RunFolder(folder), trust=True))
    assert not spec.make(1).spaces.masked and GymEnv(Jobs).make(1).spaces.masked
    run = dqn.resume(folder, trust=True)
    assert run.summary["finished"] and run.summary["env_steps"] >= 400
    assert (folder / "episodes.csv").read_text().count("\n") > 100
    assert not run.policy.spaces.masked


def test_format_1_read_a_mask_of_two_readings_by_combination():
    node = config_from_1({"env": {"_target_": "dqn.envs.GymEnv"}})["env"]
    actions = dqn.envs.as_spec(Dials, **node).make(1).spaces.actions
    assert actions.legal([1, 0, 0, 1]).tolist() == [True, False, False, True]
    with pytest.raises(UserError, match="two readings"):
        GymEnv(Dials).make(1)
