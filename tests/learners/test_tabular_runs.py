import itertools
import json

import numpy as np
import pytest
import torch
from gymnasium import spaces
from harness import TINY, loop_of, settings
from small_mdps import EXAMPLES, on_mdp, part

import dqn
from dqn.api.running.launch import resume, start
from dqn.cli import eval as eval_command
from dqn.common.errors import UserError
from dqn.envs.actions import Actions
from dqn.envs.fields import fields_of
from dqn.envs.spaces import Spaces
from dqn.networks import StateIndex, Table
from dqn.runs.folder import RunFolder


def spaces_of(observations, stack=1):
    return Spaces(tuple(fields_of(observations)), Actions.of(spaces.Discrete(4)), stack)


def test_every_state_of_a_mixed_space_has_a_row_of_its_own():
    parts = spaces.Discrete(3, start=-1), spaces.Box(2, 3, (2,), np.int64), spaces.MultiBinary(1)
    described = spaces_of(spaces.Tuple(parts))
    states = torch.tensor(list(itertools.product((-1, 0, 1), (2, 3), (2, 3), (0, 1))))
    stacks = states[:, :1], states[:, None, 1:3].float(), states[:, None, 3:].byte()
    assert StateIndex(described)(stacks).tolist() == list(range(24))
    assert Table(described).table.shape == (24, 4)


def test_a_stack_of_frames_is_one_state():
    index = StateIndex(spaces_of(spaces.Discrete(5), stack=2))
    assert index((torch.tensor([[0, 3], [3, 0], [4, 4]]),)).tolist() == [3, 15, 24]


@pytest.mark.parametrize(
    ("observations", "seeds", "message"),
    [
        (spaces.Dict(at=spaces.Box(0, 1, (2,))), 1, "observation.at is continuous"),
        (spaces.Box(0, 255, (84, 84), np.uint8), 1, r"about 10\^16993 states"),
        (spaces.Discrete(20_000_000), 1, "20,000,000 states with 4 actions are too many"),
        (spaces.Discrete(2_000_000), 10, "for each of 10 seeds are too many"),
    ],
)
def test_observations_that_fit_no_table_are_refused(observations, seeds, message):
    with pytest.raises(UserError, match=message):
        Table(spaces_of(observations), seeds=seeds)


def test_settings_that_a_table_would_ignore_or_misuse_are_refused():
    with pytest.raises(UserError, match="learner=tabular has no use for head"):
        settings("env=taxi", "head=logistic")
    with pytest.raises(UserError, match=r"lr=2\.0 is impossible"):
        loop_of(on_mdp(lr=2))


def test_toy_envs_default_to_q_learning_on_a_table():
    chosen = settings("env=blackjack", *TINY).choices
    assert (chosen["learner"], chosen["target"], chosen["replay"]) == ("tabular", "online", "none")


@pytest.mark.parametrize("overrides", [("target=sarsa",), ("env=taxi", "target=expected_sarsa")])
def test_sarsa_alone_learns_from_fresh_data_at_the_users_rate(overrides):
    config = settings(*overrides, "lr=0.125", "num_envs=1")
    learner = loop_of(config).learner
    assert learner.rule.on_policy and type(learner.replay.sampler).__name__ == "Recent"
    assert learner.schedules()["lr"] == 0.125


def test_an_mdp_files_discount_is_the_default(tmp_path):
    (tmp_path / "plain.yaml").write_text("transitions: {a: {go: {end: true}}}")
    assert settings("env=mdp", f"env.file={tmp_path}/plain.yaml").gamma == 0.99
    assert settings("env=mdp", f"env.file={EXAMPLES}/robot.yaml", "learner=tabular").gamma == 0.9
    assert settings("env=mdp", f"env.file={EXAMPLES}/robot.yaml", "gamma=0").gamma == 0


@pytest.mark.parametrize(("rule", "seeds"), [("Double", 2), ("Network", 1)])
def test_a_resumed_table_ends_as_an_unbroken_one(tmp_path, rule, seeds):
    config = on_mdp(
        target=part(f"targets.{rule}"),
        replay=part("replay.Prioritized", capacity=100),
        **{"seeds": seeds, "num_envs": 8, "steps_per_update": 8, "n_step": 2, "lr_schedule": 1},
    )
    config = config.changed(learner=config.learner | {"visit_power": 0.5}, total_steps=400)
    whole = start(config.changed(run_dir=str(tmp_path / "whole")))
    half = start(config.changed(run_dir=str(tmp_path / "cut"), total_steps=200))
    rest = resume(RunFolder(tmp_path / "cut"), config)
    whole, half, rest = ([seed["weights_sha256"] for seed in run] for run in (whole, half, rest))
    assert rest == whole != half
    assert len(set(whole)) == seeds


def test_a_blackjack_table_loads_and_plays(tmp_path, capsys):
    config = settings("env=blackjack", *TINY)
    start(config.changed(run_dir=str(tmp_path), total_steps=2000, num_envs=50, steps_per_update=50))
    assert "dueling" not in capsys.readouterr().out
    policy = dqn.load(tmp_path)
    stick, hit = policy.q_values((20, 10, 0))
    assert stick > 0 > hit
    assert policy.act((20, 10, 0)) == 0
    assert policy.act((20, 10, 0), action_mask=[0, 1]) == 1
    eval_command.main([str(tmp_path), "--episodes", "5", "--json"])
    assert len(json.loads(capsys.readouterr().out)["returns"]) == 5
