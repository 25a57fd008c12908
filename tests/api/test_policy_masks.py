"""A policy that was trained with masks gives no action that a mask has not allowed."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary
from harness import settings

import dqn
from dqn.api.stored import policy_of
from dqn.common.errors import UserError
from dqn.config.building.build import build_learner
from dqn.data import DataSet
from dqn.envs.actions import Actions
from dqn.envs.fields import fields_of
from dqn.envs.spaces import Spaces

NO_MASK = 'trained with action masks.*pass "all"'
ACTIONS = ["wait", "call back", "Discount"]


def random_weights(config, spaces):
    weights = build_learner(config, spaces, torch.device("cpu")).network.weights(0)
    return {name: each + 0.3 * torch.rand_like(each) for name, each in weights.items()}


def policy_with(config, spaces, weights):
    return policy_of(config, {"spaces": spaces.describe(), "weights": weights}, Path("policy.pt"))


def policy_for(spaces, *overrides):
    config = settings("env=gym", "env.id=CartPole-v1", "replay.capacity=2000", *overrides)
    return policy_with(config, spaces, random_weights(config, spaces))


def masked(observations, **keys):
    return Spaces(tuple(fields_of(observations)), Actions.of(Discrete(3)), masked=True, **keys)


@pytest.mark.parametrize("mask", [[0, 1, 2], np.array([2, 1, 0]), [1, np.nan, 0], ["a", "b", "c"]])
def test_a_list_of_legal_actions_is_not_read_as_flags(mask):
    policy = policy_for(masked(Discrete(5)))
    with pytest.raises(UserError, match="True or False for each action"):
        policy.act(0, mask)
    with pytest.raises(UserError, match="row 1: an action mask holds True or False"):
        policy.act_batch([0, 0], [[1.0, 0.0, 1.0], mask])


def test_an_array_of_masks_is_read_as_its_rows_are():
    policy, states = policy_for(masked(Discrete(5))), np.arange(5)
    masks = np.array([[1, 0, 0], [0, 1, 0], [0, 0, 1], [1, 1, 0], [0, 1, 1]], bool)
    assert policy.act_batch(states, masks).tolist() == list(map(policy.act, states, masks))
    masks[3] = False
    with pytest.raises(UserError, match="row 3: the action mask allows nothing"):
        policy.act_batch(states, masks)


def test_a_missing_mask_is_refused_unless_the_caller_allows_all():
    policy = policy_for(masked(Discrete(5)))
    best = [policy.q_values(state).argmax() for state in range(5)]
    for call in (
        lambda: policy.act(0),
        lambda: policy.act_batch([0, 1]),
        lambda: policy.act_batch([0, 1], [[1, 1, 1], None]),
    ):
        with pytest.raises(UserError, match=NO_MASK):
            call()
    assert [policy.act(state, "all") for state in range(5)] == best
    assert policy.act_batch(np.arange(5), "all").tolist() == best
    assert policy.act_batch([0, 1], ["all", [0, 0, 1]]).tolist() == [best[0], 2]
    with pytest.raises(UserError, match="flags or \"all\", not 'none'"):
        policy.act(0, "none")


def test_an_observations_mask_serves_if_it_is_that_of_training():
    space = Dict(x=Box(0, 1, (1,)), action_mask=MultiBinary(3))
    shown = [{"x": [0.5], "action_mask": flags} for flags in np.eye(3, dtype=np.int8)]
    inside, in_both = policy_for(masked(space, mask_in_observation=True)), policy_for(masked(space))
    for policy in (inside, in_both):
        assert [policy.act(obs) for obs in shown] == policy.act_batch(shown).tolist() == [0, 1, 2]
    assert [inside.act(obs, [1, 1, 1]) for obs in shown] == [0, 1, 2]
    with pytest.raises(UserError, match=NO_MASK):
        policy_for(masked(space), "env.mask_source=info").act(shown[0])


@pytest.mark.parametrize("fixture", ["format_1", "format_2/deep"])
def test_an_old_run_knows_whether_it_had_masks(tmp_path, fixture):
    run = shutil.copytree(Path(__file__).parents[1] / "fixtures" / fixture, tmp_path / "run")
    policy, stored = dqn.load(run), torch.load(run / "policy.pt")
    obs = policy.spaces.fields[0].blank(1)[0]
    assert stored["spaces"]["masked"] is False and policy.act(obs) == policy.act(obs, "all")
    stored["spaces"]["masked"] = True
    torch.save(stored, run / "masked.pt")
    (run / "masked.pt").replace(run / "policy.pt")
    with pytest.raises(UserError, match=NO_MASK):
        dqn.load(run).act(obs)


@pytest.fixture(scope="module")
def table():
    """Each row allows only the action that it took."""
    rng = np.random.default_rng(0)
    taken = rng.choice(ACTIONS, 30)
    masks = {f"Action Mask {action}": taken == action for action in ACTIONS}
    roles = {"action": taken, "reward": 1.0, "terminated": True}
    return pd.DataFrame({"x": rng.normal(size=30), **masks, **roles})


@pytest.fixture(scope="module")
def offline(table):
    return policy_for(DataSet(table).load().spaces)


@pytest.mark.parametrize("flags", [(False, True), (0, 1), (0.0, 1.0), ("No", "yes"), ("0", "1")])
def test_a_policy_keeps_to_the_mask_columns_of_its_table(table, offline, flags):
    frame = table[table.columns[::-1]].copy()
    for name in frame.filter(like="Mask"):
        frame[name] = [flags[flag] for flag in frame[name]]
    for batch in (frame, frame.to_dict("records"), frame.to_dict("list")):
        assert offline.act_batch(batch).tolist() == list(table.action)
    assert [offline.act(row) for _, row in frame.iterrows()] == list(table.action)


def test_a_row_without_its_masks_is_refused(table, offline):
    row = table.iloc[0].to_dict()
    for rows in (table[["x"]], table.drop(columns="Action Mask wait"), table[["x"]].to_numpy()):
        with pytest.raises(UserError, match="columns action_mask_wait, action_mask_call back"):
            offline.act_batch(rows)
    with pytest.raises(UserError, match=r"Action Mask wait must be true or false.*not 'nan'"):
        offline.act(row | {"Action Mask wait": np.nan})
    with pytest.raises(UserError, match="allows nothing"):
        offline.act(row, [action != row["action"] for action in ACTIONS])
    assert offline.act(row, "all") == ACTIONS[offline.q_values(row).argmax()]
    by_hand = offline.act_batch(table[["x"]], table.filter(like="Mask"))
    assert by_hand.tolist() == list(table.action)
