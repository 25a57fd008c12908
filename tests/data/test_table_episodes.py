"""A table's rows become the transitions that they stand for, in whatever order they come."""

import itertools

import gymnasium.spaces as gym
import numpy as np
import pandas as pd
import pytest
import torch
from logs import SHOP, load, transitions

from dqn.common.errors import UserError
from dqn.data import DataSet
from dqn.data.tables import blocks as tables
from dqn.data.tables import survey
from dqn.envs.actions import Actions
from dqn.envs.fields import fields_of
from dqn.envs.spaces import Spaces
from dqn.networks import Encoder

PLAIN = "episode,x,action,reward,terminated,truncated\n"
TWINS = "episode,x,action,reward,terminated,truncated,next_x\n"
MASKS = "x,action_mask_go,action_mask_stop,action_mask_fly,action,reward,terminated\n"


def spaces_of(observations, actions=2, **keys):
    return Spaces(tuple(fields_of(observations)), Actions.of(gym.Discrete(actions)), **keys)


def random_table(rng):
    rows = []
    for episode in range(12):
        length, terminated = rng.integers(1, 6), rng.random() < 0.5
        xs = rng.permutation(1000)[: length + 1] + 1000 * episode
        for step, (x, after) in enumerate(itertools.pairwise(xs)):
            ends = step == length - 1
            rows.append(
                {"episode": episode, "t": step - 2.5, "x": x, "kind": "abc"[x % 3]}
                | {"action": rng.integers(3), "reward": rng.integers(-9, 9)}
                | {"terminated": ends and terminated, "truncated": ends and not terminated}
                | {"next_x": after, "next_kind": "abc"[after % 3]}
            )
    return pd.DataFrame(rows)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("twins", ["all", "none", "shifted"])
@pytest.mark.parametrize("order", ["whole", "no ids", "interleaved", "shuffled"])
def test_the_transitions_are_those_of_a_naive_reading(monkeypatch, seed, twins, order):
    monkeypatch.setattr(tables, "_BLOCK_CELLS", 70)
    monkeypatch.setattr(survey, "_MERGE_EVERY", 10)
    frame = random_table(np.random.default_rng(seed))
    expected = [
        (
            (row.x, row.x % 3),
            row.action,
            row.reward,
            None if row.terminated else (row.next_x, row.next_x % 3),
        )
        for row in frame.itertuples()
        if twins == "all" or not row.truncated
    ]
    episodes = frame.groupby("episode")
    kept = episodes.terminated.any() | (episodes.size() > 1) | (twins == "all")
    if twins == "shifted":
        frame[["next_x", "next_kind"]] = episodes[["x", "kind"]].shift(-1)
    elif twins == "none":
        frame = frame.drop(columns=["next_x", "next_kind"])
    keys = {"columns": {"step": "t"}} if order == "shuffled" else {"ignore": ["t"]}
    frame = {
        "whole": frame,
        "no ids": frame.drop(columns="episode"),
        "interleaved": frame.sort_values("t", kind="stable"),
        "shuffled": frame.sample(frac=1, random_state=seed),
    }[order]
    log = DataSet(frame, **keys).load()
    assert transitions(log) == expected
    assert log.returns.tolist() == episodes.reward.sum()[kept].tolist()
    assert log.whole
    assert not log.reward[log.first].any()
    assert any("not learnt from" in note for note in log.notes) == (twins != "all")


def test_loose_transitions_are_all_learnt_from_and_never_joined():
    frame = random_table(np.random.default_rng(0)).drop(columns=["episode", "t"])
    ordered, loose = DataSet(frame).load(), DataSet(frame.sample(frac=1, random_state=0)).load()
    assert sorted(transitions(loose), key=str) == sorted(transitions(ordered), key=str)
    assert not loose.whole
    assert "where episodes start is not known" in loose.notes[0]
    assert "mean reward" in loose.describe()[0]


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (PLAIN + "a,1,0,0,0,0\nb,2,0,0,1,0\n", "row 2, column 'terminated': episode a has no end"),
        ("x,action,reward,terminated\n1,0,0,1\n2,0,0,0\n", "row 3, .*the episode has no end"),
        (TWINS + "a,1,0,0,0,0,2\n", "row 2, .*episode a has no end"),
        (PLAIN + "a,1,0,0,1,0\nb,1,0,0,1,0\na,2,0,0,1,0\n", "row 4, .*already ended in row 2"),
        (PLAIN + "a,1,0,0,0,1\n", "holds no transition"),
        (
            TWINS + "a,1,0,0,0,0,2\nb,5,0,0,1,0,6\na,3,0,0,1,0,4\n",
            "row 2, column 'next_x': it differs from 'x' in the episode's next row, row 4",
        ),
        (TWINS + "a,1,0,0,0,0,\na,2,0,0,1,0,3\n", "row 2, column 'next_x': the cell is empty"),
        ("x,y,next_x,action,reward,terminated\n1,1,1,0,0,1\n", "no column 'next_y'"),
        ("x,next_x,next_y,action,reward,terminated\n1,1,1,0,0,1\n", "no column 'y'"),
        (
            PLAIN.replace(",x", ",step") + "a,1,0,0,0,0\na,0,0,0,0,0\na,2,0,0,1,0\n",
            "row 3, column 'step': it is less than in row 2.*data.columns.step=step",
        ),
        (MASKS + "1,1,0,0,stop,0,1\n", "row 2, column 'action': the row's mask forbids"),
        (MASKS + "1,1,0,0,run,0,1\n", "'run' is none of the actions: go, stop, fly"),
    ],
    ids=range(12),
)
def test_rows_that_make_no_episodes_are_refused(tmp_path, table, message):
    with pytest.raises(UserError, match=message):
        load(tmp_path, table)


def test_an_episode_with_no_end_can_count_as_truncated(tmp_path):
    log = load(tmp_path, PLAIN + "a,1,0,5,0,0\na,2,1,6,0,0\n", unfinished="truncate")
    assert transitions(log) == [((1,), 0, 5, (2,))]
    assert "no end" in log.notes[0]


@pytest.mark.parametrize(
    "times",
    [
        ("2024-02-01", "2024-01-31"),
        ("2024/01/31 10:00", "2024/01/31 09:59:59.5"),
        ("2024-01-31T08:00:00Z", "2024-01-31T09:00:00+02:00"),
        ("10", "9"),
    ],
)
def test_a_step_column_may_hold_times(tmp_path, times):
    table = "when," + PLAIN + "{},a,2,0,0,1,0\n{},a,1,1,0,0,0\n"
    log = load(tmp_path, table.format(*times), columns={"step": "when"})
    assert transitions(log) == [((1,), 1, 0, (2,)), ((2,), 0, 0, None)]
    with pytest.raises(UserError, match=r"row 3, column 'when'.*same value in row 2"):
        load(tmp_path, table.format(times[0], times[0]), columns={"step": "when"})
    with pytest.raises(UserError, match="row 3, column 'when': '01/02/2024' is n"):
        load(tmp_path, table.format(times[0], "01/02/2024"), columns={"step": "when"})


def test_a_step_column_is_a_feature_unless_it_alone_has_no_twin(tmp_path):
    rows = "0,a,1,1,0,0,0{}\n1,a,2,0,0,1,0{}\n"
    assert transitions(load(tmp_path, "step," + PLAIN + rows.format("", "")))[0][0] == (0, 1)
    log = load(tmp_path, "step," + TWINS + rows.format(",2", ",3"))
    assert transitions(log)[0][0] == (1,)
    assert log.notes == ("step puts the rows in order, and is no feature",)


def test_masks_name_the_actions_and_follow_their_rows(tmp_path):
    log = load(tmp_path, MASKS + "1,1,0,0,go,0,0\n2,0,1,1,stop,0,1\n")
    assert log.spaces.actions.labels == ("go", "stop", "fly")
    assert log.mask.tolist() == [[1, 0, 0], [0, 1, 1], [1, 1, 1]]


def test_a_column_of_arrays_is_a_feature_for_each_entry():
    rows = {"action": [0, 1], "reward": [1, 2], "terminated": [False, True]}
    log = DataSet(pd.DataFrame({"s": [np.array([1, 2]), np.array([3, 4])]} | rows)).load()
    assert log.fingerprint == DataSet({"s_0": [1, 3], "s_1": [2, 4]} | rows).load().fingerprint
    with pytest.raises(UserError, match=r"row 1 .*does not hold 2 numbers"):
        DataSet({"s": [[1, 2], [3]]} | rows).load()


@pytest.mark.parametrize(
    ("features", "inputs"),
    [
        ({"x": [2, 3, 5] * 10}, 5),
        ({"x": [2, 3, 5] * 2}, 1),
        ({"x": [2, 3.5, 5] * 10}, 1),
        ({"x": [2, 3, 5000] * 10}, 1),
        ({"x": [2, 3, 5] * 10, "y": 1}, 2),
    ],
)
def test_a_lone_feature_that_numbers_the_states_has_an_input_for_each(features, inputs):
    log = DataSet(pd.DataFrame(features).assign(action=0, reward=0, terminated=1)).load()
    encoder = Encoder(Spaces.from_description(log.spaces.describe()), rescale=False)
    assert encoder.shape == (inputs,)
    assert bool(log.notes) == (inputs == 5)
    if inputs == 5:
        encoded = encoder((torch.tensor([3, 4.25, 9]).view(3, 1, 1),))
        assert encoded.tolist() == [[3, 0, 1, 0, 0], [4.25, 0, 0, 0.75, 0.25], [9, 0, 0, 0, 1]]


def test_features_fill_an_envs_dict_by_name_and_its_vector_by_order(tmp_path):
    table = "stock,day,action,reward,terminated\n5,2,1,0,1\n"
    keyed = spaces_of(gym.Dict(stock=gym.Box(0, 9, (1,)), day=gym.Discrete(7)))
    log = load(tmp_path, table, keyed)
    assert {f.path[0]: x[0].item() for f, x in zip(keyed.fields, log.frames, strict=True)} == {
        "stock": 5,
        "day": 2,
    }
    assert load(tmp_path, table, spaces_of(gym.Box(0, 9, (2,)))).frames[0][0].tolist() == [5, 2]
    for changed, spaces, message in [
        (table.replace("day", "weekday"), keyed, "must be named after its keys"),
        (table.replace(",2,", ",7,"), keyed, "'7' is outside the env's observation.day"),
        (table.replace(",2,", ",1.5,"), keyed, "'1.5' is outside"),
        (table.replace(",1,0", ",2,0"), keyed, "'2' is none of the actions: 0, 1"),
        (table.replace(",1,0", ",buy,0"), keyed, r"data.actions=\[A,B"),
        (table, spaces_of(gym.Box(0, 9, (3,))), "has 2 features .*has 3 numbers"),
    ]:
        with pytest.raises(UserError, match=message):
            load(tmp_path, changed, spaces)
    named = load(tmp_path, table.replace(",1,0", ",buy,0"), keyed, actions=["wait", "buy"])
    assert named.fingerprint == log.fingerprint


def test_another_table_is_read_in_the_words_of_a_run(tmp_path):
    spaces = load(tmp_path, SHOP).spaces
    table = "member,memo,segment,price,stock,action,reward,terminated\n1,x,régulier,2,3,wait,4,1\n"
    log = load(tmp_path, table, spaces)
    assert transitions(log) == [((3, 2, 1, 2), "wait", 4, None)]
    assert log.notes == ("the agent does not take memo",)
    with pytest.raises(UserError, match="row 2, column 'segment': the agent has never seen 'old'"):
        load(tmp_path, table.replace("régulier", "old"), spaces)
