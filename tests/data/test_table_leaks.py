"""A column that gives away the future or the logging policy is known by its values alone."""

import re

import numpy as np
import pandas as pd
import pytest
import yaml
from shops import offers, shop

from dqn.common.errors import UserError
from dqn.data import DataSet
from dqn.data.checks import mixing
from dqn.data.tables import blocks as tables

POLICIES = ["random", "greedy", "softmax"]


def names(frame, **keys):
    return [column.name for column in DataSet(frame, **keys).load().spaces.columns]


def mends(frame, **keys):
    """The lists that the refusal tells the user to set."""
    with pytest.raises(UserError) as refusal:
        DataSet(frame, **keys).load()
    found = re.findall(r"'data\.(\w+)=(\[.*?\])'", str(refusal.value))
    return {key: yaml.safe_load(value) for key, value in found}


@pytest.mark.parametrize("policy", POLICIES)
def test_a_leak_is_refused_under_any_name(policy):
    log, true, leaks = shop(np.random.default_rng(10), policy=policy)
    log = log.join(true[["stock", "price", "size"]])
    for name, values in leaks.assign(ending=log.terminated).items():
        assert mends(log.assign(q=values)) == {"ignore": ["q"], "keep": ["q"]}, name


@pytest.mark.parametrize("policy", [*POLICIES, "rule"])
@pytest.mark.parametrize("episodes", [5, 60])
def test_what_was_known_before_the_action_is_a_feature(policy, episodes):
    log, true, _ = shop(np.random.default_rng(11), episodes, policy)
    assert names(log.join(true)) == list(true)
    assert names(log.join(true).drop(columns="episode")) == list(true)


def test_all_leaks_are_named_at_once_and_either_mend_works():
    log, true, leaks = shop(np.random.default_rng(12))
    frame = log.join(true[["stock", "price", "size"]]).join(leaks[["return", "stock_after"]])
    offered = mends(frame, ignore=["size"])
    assert names(frame, ignore=offered["ignore"]) == ["stock", "price"]
    assert names(frame, keep=offered["keep"])[3:] == ["return", "stock_after"]
    assert mends(frame, keep=["return"])["keep"] == ["return", "stock_after"]


@pytest.mark.parametrize("policy", ["fixed", "segments", "softmax", "greedy"])
@pytest.mark.parametrize("actions", [2, 5])
def test_a_propensity_is_refused_and_other_chances_are_features(policy, actions):
    frame, chances = offers(np.random.default_rng(13), 1000, actions, policy)
    assert len(names(frame)) == 7
    for values in (chances, (100 * chances).round(1), 1 / chances, np.log(chances)):
        assert mends(frame.drop(columns="chance_of_first").assign(q=values))["ignore"] == ["q"]


def walks(count=240, length=6):
    rng, step = np.random.default_rng(14), np.arange(count) % length
    frame = pd.DataFrame({"x": rng.normal(size=count), "action": rng.integers(2, size=count)})
    frame = frame.assign(reward=rng.integers(2, size=count), terminated=step == length - 1)
    return rng, frame, step, np.arange(count) // length


def test_a_state_may_predict_or_even_be_the_reward():
    rng, frame, step, episode = walks()
    moves = (2 * frame.action - 1).groupby(episode).shift(fill_value=0)
    place, fee = moves.groupby(episode).cumsum(), rng.random(len(frame))[episode]
    drifting = place + pd.Series(rng.integers(-1, 2, len(frame))).groupby(episode).cumsum()
    for columns in (
        {"q": place, "reward": -place},
        {"q": drifting, "reward": drifting},
        {"q": fee, "reward": fee},
        {"q": fee, "reward": fee * frame.action},
        {"q": 6 - step, "reward": 1},
        {"q": step == 5, "reward": step == 5},
        {"q": frame.x.abs(), "action": frame.x > 0},
        {"q": frame.x**3, "reward": 10 * frame.x + 0.1 * frame.action},
    ):
        assert names(frame.assign(**columns)) == ["x", "q"]


def test_a_flag_that_another_feature_settles_may_decide_the_action_or_the_reward():
    _, frame, *_ = walks()
    low, comfortable = frame.x < 0, frame.x.abs() < 1
    for columns in (
        {"q": low, "action": low},
        {"q": comfortable, "reward": 1.0 * comfortable},
        {"q": frame.x.abs(), "reward": -frame.x.abs()},
    ):
        assert names(frame.assign(**columns)) == ["x", "q"]


def test_a_copy_of_the_outcome_is_refused_beside_its_amount_and_where_it_persists():
    rng, frame, _, episode = walks()
    amount, spend = 1 + rng.random(len(frame)), 5 * rng.normal(size=40)[episode] + frame.reward
    for columns in (
        {"q": frame.reward, "amount": frame.reward * amount},
        {"q": 3 * frame.action, "amount": frame.action * amount},
        {"q": 100 * spend, "reward": spend},
    ):
        assert mends(frame.assign(**columns))["ignore"] == ["q"]


def test_timetables_forecasts_and_an_opponents_last_move_were_known_in_advance():
    rng, frame, step, episode = walks()
    tariff, price = np.array([1, 5, 2, 8, 3, 9, 4]), rng.normal(size=len(frame) + 2)
    move = pd.Series(rng.integers(2, size=len(frame)))
    seen, paid = move.groupby(episode).shift(fill_value=0), price[:-2] * frame.action
    for features, outcome in (
        ({"now": tariff[step], "coming": tariff[step + 1]}, {}),
        ({"now": price[:-2], "soon": price[1:-1], "later": price[2:]}, {"reward": paid}),
        ({"seen": seen}, {"action": seen, "reward": 1 * (move == seen)}),
    ):
        assert names(frame.assign(**features, **outcome)) == ["x", *features]


def test_names_decide_which_is_the_later_of_two_columns_that_the_action_hardly_moves():
    _, frame, _, episode = walks()
    level = frame.x.groupby(episode).cumsum()

    def named(earlier, later):
        return frame.assign(**{earlier: level.groupby(episode).shift(fill_value=0), later: level})

    for pair in [("stock", "stock_after"), ("Old Stock", "new_stock")]:
        assert mends(named(*pair))["ignore"] == [pair[1]]
    for pair in [("last_heat", "afternoon_heat"), ("new_users_yesterday", "new_users")]:
        assert names(named(*pair)) == ["x", *pair]


def test_the_stock_after_a_single_step_is_refused():
    rng, frame, *_ = walks()
    stock = rng.integers(5, 50, len(frame))
    frame = frame.assign(stock=stock, q=stock - 3 * frame.action, terminated=True)
    assert mends(frame)["ignore"] == ["q"]


def test_a_recorded_observation_is_a_feature_even_if_the_policy_copies_it():
    _, frame, *_ = walks()
    frame = frame.rename(columns={"x": "obs_0"}).assign(obs_1=frame.action, terminated=True)
    assert mends(frame)["ignore"] == ["obs_1"]
    assert names(frame.assign(next_obs_0=0, next_obs_1=0)) == ["obs_0", "obs_1"]


def by_month(frame, step):
    return frame.iloc[np.argsort(step, kind="stable")]


@pytest.mark.parametrize("spelling", [int, "m{}".format, lambda number: 10**17 + number])
@pytest.mark.parametrize("keys", [{}, {"ignore": ["who"]}])
def test_mixed_episodes_are_refused_whatever_their_column_is_called(spelling, keys):
    _, frame, step, episode = walks()
    frame["who"] = [spelling(number) for number in episode]
    with pytest.raises(UserError, match=r"data\.columns\.episode=who\. .*episode=false"):
        DataSet(by_month(frame, step), **keys).load()
    mended = DataSet(by_month(frame, step), columns={"episode": "who"}).load()
    assert mended.fingerprint == DataSet(frame, ignore="who").load().fingerprint
    assert DataSet(by_month(frame, step), {"episode": False}, ignore="who").load().whole


def test_two_customers_who_take_turns_are_enough():
    rows = {"x": [5, 7, 4, 6], "action": 0, "reward": 1, "terminated": [0, 0, 1, 1]}
    with pytest.raises(UserError, match=r"data\.columns\.episode=who"):
        DataSet(pd.DataFrame(rows | {"who": ["ann", "bo", "ann", "bo"]})).load()


def test_mixed_episodes_are_found_beyond_a_large_tables_first_rows(monkeypatch):
    monkeypatch.setattr(mixing, "_ROWS", 1000)
    monkeypatch.setattr(mixing, "_FOLLOWED_IDS", 50)
    monkeypatch.setattr(tables, "_BLOCK_CELLS", 4000)
    _, frame, step, episode = walks(7200)
    with pytest.raises(UserError, match=r"data\.columns\.episode=who"):
        DataSet(by_month(frame.assign(who=episode), step)).load()


def test_customers_are_not_joined_where_episodes_have_no_end_or_share_a_name():
    rng, frame, step, episode = walks(600)
    some_end = frame.assign(who=episode, terminated=frame.terminated & (episode % 2 == 0))
    none_end = frame.assign(who=episode, age=rng.integers(20, 60, 100)[episode], terminated=False)
    for table in (some_end[(step < 5) | (episode % 2 == 0)], by_month(none_end, step)):
        with pytest.raises(UserError, match=r"data\.columns\.episode=who"):
            DataSet(table, unfinished="truncate").load()
    with pytest.raises(UserError, match=r"would be a whole episode.*episode=who"):
        DataSet(by_month(none_end, step).drop(columns="terminated"), {"terminated": False}).load()
    copies = by_month(frame.assign(copy=episode % 4, t=step), 6 * (episode // 4) + step)
    with pytest.raises(UserError, match=r"'copy' seems .* add a column 'episode'"):
        DataSet(copies).load()


def test_whole_numbers_that_name_no_episodes_are_features():
    rng, frame, step, episode = walks(600)
    frame = frame.assign(t=step, customer_id=episode, day=np.arange(600) // 3, row=np.arange(600))
    frame = frame.assign(**{f"id_{most}": rng.integers(most, size=600) for most in (3, 99, 9999)})
    assert DataSet(frame).load().episodes == 100
    assert DataSet(frame.assign(terminated=True)).load().episodes == 600
