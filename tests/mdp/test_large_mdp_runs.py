"""A run keeps its MDP in its config, in a form that is quick to read."""

import io
import json

import pytest
import yaml
from harness import TINY, train

from dqn.api.stored import open_settings
from dqn.common.errors import UserError
from dqn.config.building.parts import build_env
from dqn.envs import MDPFileEnv
from dqn.runs.config_file import config_bytes, read_config
from dqn.runs.folder import RunFolder

STATES = 1000
RING = {
    "transitions": {
        f"é{state}": {"on": {"to": f"é{(state + 1) % STATES}", "reward": state}}
        for state in range(STATES)
    }
}


def test_a_large_model_is_one_value_of_a_run_that_moves_without_its_file(tmp_path):
    (file := tmp_path / "ring.json").write_text(json.dumps(RING))
    train(tmp_path / "run", *TINY, "env=mdp", f"env.file={file}", "env.max_episode_steps=5")
    file.unlink()
    run = RunFolder((tmp_path / "run").rename(tmp_path / "moved"))
    assert len(list(yaml.parse(run.config.read_bytes(), yaml.CBaseLoader))) < STATES
    mdp = build_env(open_settings(run)).mdp
    assert mdp.state_names == tuple(RING["transitions"])
    assert mdp.rewards[:, 0].tolist() == list(range(STATES))


def test_a_large_model_that_is_written_out_in_the_config_opens_too():
    stored = read_config(io.BytesIO(config_bytes({"data": RING})))
    assert MDPFileEnv(**stored).mdp.num_states == STATES


@pytest.mark.parametrize(
    "text", ['{"transitions": ', "[" * 10**5, '{"a": 1, "a": 2}', "3"], ids=len
)
def test_a_damaged_model_in_a_config_is_named(text):
    with pytest.raises(UserError, match=r"^env\.data: "):
        MDPFileEnv(data=text).make_one()


@pytest.mark.parametrize(
    "text", ["[" * 10**6, "a: !!bool maybe", "a: !!timestamp x", "a: !!int ''"], ids=len
)
def test_a_config_that_would_crash_the_parser_is_an_error(text):
    with pytest.raises(yaml.YAMLError):
        read_config(io.BytesIO(text.encode()))
