"""An offline run learns from some episodes, and its weights are chosen and judged on others."""

import dataclasses
import shutil
import signal
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
import pytest
import torch
from harness import settings
from logged_tasks import Corridor, cartpole, corridor
from scripted import ends_of_returns

import dqn
from dqn.api.policies.exported import ExportedAgent
from dqn.data import DataSet
from dqn.data.holdout import Holdout
from dqn.replay.logged import LoggedRing
from dqn.runs.folder import RunFolder
from dqn.runs.storage import weights_sha256
from dqn.sweeps.folders import final_returns

QUICK = {"experiment": "offline", "steps_per_update": 4, "threads": 1, "device": "cpu"}
FEATURES = [f"x{index}" for index in range(12)]


def coin_flips(seed, rows=400):
    """One step each. Action 1 pays, and the features mean nothing."""
    generator = np.random.default_rng(seed)
    table = pd.DataFrame(generator.normal(size=(rows, 12)).round(2), columns=FEATURES)
    flips = generator.integers(2, size=rows)
    return table.assign(action=flips, reward=flips, terminated=True)


def judged(holdout, table):
    """The rows of a table of one-step episodes that may judge the policy."""
    return table[holdout.split(log := DataSet(table).load()).estimate[log.first]]


def test_whole_episodes_are_held_out_in_their_shares():
    log = cartpole(60)
    split = Holdout.of(log, 0.1, 0.2).split(log)
    episode = log.first.cumsum()
    parts = [set(episode[use]) for use in (split.learn, split.choose, split.estimate)]
    assert list(map(len, parts)) == [42, 6, 12] and len(set.union(*parts)) == 60
    assert np.array_equal(split.learn | split.choose | split.estimate, ~log.last)


def test_a_log_of_few_episodes_gives_up_stretches_and_no_target_reaches_into_them():
    log = cartpole(30)
    split = Holdout.of(log, 0.1, 0.2).split(log)
    held = split.choose | split.estimate
    assert not split.by_episode and held.sum() / log.transitions == pytest.approx(0.3, abs=0.05)
    ring = LoggedRing(dataclasses.replace(log, held_out=held), 3)
    for start, stop in zip(ring.starts, ends_of_returns(ring), strict=True):
        assert not held[start:stop].any()
    assert len(ring.starts) > log.transitions / 2
    assert Holdout.of(tiny := cartpole(3), 0.1, 0.2).split(tiny).learn.sum() == tiny.transitions


def test_what_was_learnt_is_known_in_a_log_that_is_sorted_filtered_or_added_to():
    table, new = coin_flips(0), coin_flips(1).set_axis(range(400, 800))
    holdout = Holdout.of(DataSet(table).load(), 0.1, 0.2)
    held = set(judged(holdout, table).index)
    assert len(held) == 80 and len(judged(holdout, new)) == 400
    assert set(judged(holdout, table.sort_values("x0")).index) == held
    assert set(judged(holdout, table[100:]).index) == {row for row in held if row >= 100}
    assert set(judged(holdout, pd.concat([table, new])).index) == held | set(new.index)
    assert set(judged(holdout, pd.concat([new, table])).index) - set(new.index) == held


def test_what_was_learnt_is_known_after_its_rewards_are_worked_out_anew():
    table = coin_flips(0)
    holdout = Holdout.of(DataSet(table).load(), 0.1, 0.2)
    held = set(judged(holdout, table).index)
    for reward in (100 * table["reward"], table["reward"] - 0.01):
        assert set(judged(holdout, table.assign(reward=reward)).index) == held


def test_episodes_that_have_grown_longer_keep_their_use():
    def log(days):
        table = coin_flips(0, 600).assign(terminated=False, day=np.arange(600) % 6)
        return DataSet(table.assign(truncated=table["day"] == days - 1).query("day < @days")).load()

    holdout = Holdout.of(log(4), 0.1, 0.2)
    before, after = (holdout.split(each).estimate[each.first] for each in (log(4), log(6)))
    assert before.sum() == 20 and np.array_equal(before, after)


@pytest.mark.parametrize("copied", [100, 400])
def test_a_copy_of_a_learnt_episode_never_judges_and_copies_count_as_one_piece(copied):
    table = coin_flips(0)
    twice = pd.concat([table, table[:copied]])
    for learnt in (table, twice):
        holdout = Holdout.of(log := DataSet(learnt).load(), 0.1, 0.2)
        seen = set(learnt[~holdout.split(log).estimate[log.first]].index)
        for later in (table, twice):
            assert set(judged(holdout, later).index) == set(table.index) - seen
        split = holdout.split(DataSet(twice).load())
        assert len(set(split.piece[split.estimate])) == 400 - len(seen) > 60


def test_a_state_that_recurs_is_both_learnt_and_judged():
    """Though an expert does the same there every time, so that its episodes look like copies."""
    state = np.arange(3000) % 100
    table = pd.DataFrame({"x": state, "action": state % 2, "reward": 1, "terminated": True})
    split = Holdout.of(log := DataSet(table).load(), 0.1, 0.2).split(log)
    assert len(set(state[split.learn[log.first]])) == 100
    assert len(set(state[split.estimate[log.first]])) > 95
    table = coin_flips(0)
    table.loc[:99, FEATURES] = 0.0  # One state among many others, as a visitor with no history is.
    assert 5 < sum(judged(Holdout.of(DataSet(table).load(), 0.1, 0.2), table).index < 100) < 40


def test_a_new_log_of_few_states_is_not_taken_for_the_old_one():
    def table(seed):
        state, action, reward = np.random.default_rng(seed).integers(7, size=(3, 400))
        return pd.DataFrame({"x": state, "action": action, "reward": reward, "terminated": True})

    holdout = Holdout.of(DataSet(table(0)).load(), 0.1, 0.2)
    assert [len(judged(holdout, table(seed))) for seed in range(6)] == [80] + [400] * 5


@pytest.fixture(scope="module")
def memorising(tmp_path_factory):
    keys = QUICK | {"total_steps": 2400, "lr": 0.005, "losses": {"cql": {"weight": 0.3}}}
    folder = tmp_path_factory.mktemp("memorising") / "run"
    with mock.patch("dqn.training.estimation.chooser.UPDATES", 200):
        return dqn.train(data=coin_flips(0, 600), run_dir=folder, **keys)


@pytest.mark.slow
def test_the_policy_has_the_weights_from_before_it_learnt_the_log_by_heart(memorising):
    run = memorising
    new = coin_flips(1)[FEATURES]
    assert run.summary["chosen_step"] < 2400
    for policy in (run.policy, dqn.load(run), dqn.load(run, best=True)):
        assert policy.act_batch(new).mean() > 0.95
    found = run.summary["estimate"]
    assert found["transitions"] == 120 and found["low"] < 1 < found["high"] + 0.05 < 1.3
    assert final_returns(settings().changed(run_dir=str(run.path), total_steps=2400)) == [
        found["start_value"]
    ]


def test_q_values_of_an_offline_policy_are_returns_in_a_model_too(memorising):
    policy, rows = memorising.policy, coin_flips(1)[FEATURES].to_numpy(np.float32)[:20]
    values = np.array([policy.q_values(row) for row in rows])
    assert np.median(values, 0) == pytest.approx([0, 1], abs=0.03)
    exported, actions = ExportedAgent(policy)(torch.tensor(rows))
    np.testing.assert_allclose(exported, values, atol=1e-5)
    assert actions.tolist() == values.argmax(1).tolist() == policy.act_batch(rows).tolist()


def test_q_values_add_up_later_rewards_and_rank_no_guess_first(tmp_path):
    keys = QUICK | {"total_steps": 1000, "lr": 0.01, "gamma": 0.9, "torso": {"hidden": [32]}}
    keys |= {"eval": {"every": 400, "episodes": 1, "final_episodes": 1}, "data": corridor(unit=-1)}
    run = dqn.train(lambda: Corridor(-1), run_dir=tmp_path / "run", **keys)
    for best in (False, True):
        values = np.array([dqn.load(run, best).q_values(state) for state in range(4)])
        # Giving up costs 1, and is best done as late as can be. Action 2 is never logged.
        exact = [[-1, -(0.9**3)], [-1, -(0.9**2)], [-1, -0.9], [-1, -10]]
        policy = dqn.load(run, best).act_batch(np.arange(4)).tolist()
        for state in (2, 1, 0):
            exact[state][1] = 0.9 * exact[state + 1][policy[state + 1]]
        np.testing.assert_allclose(values[:, :2], exact, atol=0.15)
        assert values.argmax(1).tolist() == policy and 2 not in policy


def test_the_log_of_training_is_judged_on_what_was_held_out(memorising):
    run, table = memorising, coin_flips(0, 600)
    for source in (run, run.policy):
        found = dqn.estimate(source, table.sort_values("x1"), gamma=0.99, updates=10)
        assert found.transitions == 120 and "had no say in the policy" in str(found)


class Interrupt(dqn.Callback):
    def __init__(self, step):
        self.step = step

    def on_tick(self, run):
        if run.step >= self.step:
            signal.raise_signal(signal.SIGINT)


@pytest.mark.slow
def test_seeds_choose_alike_after_a_resume_and_go_on_from_their_last_weights(tmp_path, monkeypatch):
    # Whatever the data says, so that the chosen weights differ from the last.
    values = iter(range(1000))
    monkeypatch.setattr("dqn.training.estimation.chooser.challenger", lambda *_: 0)
    monkeypatch.setattr(
        "dqn.training.estimation.chooser.value_on", lambda *_: pd.Series({"value": next(values)})
    )
    monkeypatch.setattr("dqn.training.estimation.chooser.UPDATES", 4)
    keys = QUICK | {"data": (table := coin_flips(0)), "seeds": 2, "lr_schedule": 1.0}
    keys |= {"torso": {"hidden": [8]}, "target_sync": {"period": 64}, "cpu_graphs": False}

    def last(folder):
        choices = RunFolder(folder).load_checkpoint()["callbacks"]["dqn.chooser"]["choices"]
        return [weights_sha256(choice["last"]) for choice in choices]

    whole = dqn.train(run_dir=tmp_path / "a", total_steps=320, **keys)
    assert whole.seeds[0].summary["weights_sha256"] != last(tmp_path / "a")[0]
    dqn.train(run_dir=tmp_path / "b", total_steps=192, **keys)
    with pytest.raises(KeyboardInterrupt):  # as the choice begins
        dqn.resume(tmp_path / "b", total_steps=320, data=table, callbacks=[Interrupt(320)])
    dqn.resume(tmp_path / "b", data=table, callbacks=[])
    (tmp_path / "b/seed_1/policy.pt").unlink()
    resumed = dqn.resume(tmp_path / "b", data=table)
    assert last(tmp_path / "a") == last(tmp_path / "b")
    for one, other in zip(whole.seeds, resumed.seeds, strict=True):
        assert one.summary["chosen_step"] == 128 and other.policy.critic is not None
        for key in ("chosen_step", "weights_sha256", "estimate"):
            assert one.summary[key] == other.summary[key]


def test_a_log_in_which_people_just_stop_appearing_gets_no_estimate(tmp_path, capsys):
    lengths = np.random.default_rng(0).geometric(0.2, 60)
    table = coin_flips(0, lengths.sum()).assign(terminated=False, reward=1)
    table["episode"] = np.repeat(np.arange(60), lengths)
    data = {"source": table, "unfinished": "truncate"}
    run = dqn.train(data=data, total_steps=16, run_dir=tmp_path / "run", **QUICK)
    assert run.summary["finished"] and run.summary["estimate"] is None
    assert capsys.readouterr().out.count("cannot show whether those ended") == 2
    with pytest.raises(dqn.UserError, match="no estimate to compare: no row"):
        final_returns(settings().changed(run_dir=str(run.path), total_steps=16))
    with pytest.raises(dqn.UserError, match="--endless"):
        dqn.estimate(run, table)
    found = dqn.estimate(run, table, endless=True, updates=4)
    assert 20 < found.low < 100 < found.high  # Episodes that ended would be worth about 5.


def test_an_offline_run_of_format_2_goes_on_with_all_its_data_and_is_not_judged_on_it(tmp_path):
    stored = Path(__file__).parents[1] / "fixtures" / "format_2_offline"
    run, table = shutil.copytree(stored, tmp_path / "run"), pd.read_csv(stored / "log.csv")
    with pytest.raises(dqn.UserError, match="has learnt from this data"):
        dqn.estimate(run, table)
    summary = dqn.resume(run, data=table, callbacks=[]).summary
    assert summary["estimate"] is None and summary["chosen_step"] == summary["env_steps"]
    scores = dqn.load(run).q_function.network.network.state_dict()
    torch.testing.assert_close(scores, torch.load(stored / "finished.pt"), rtol=1e-3, atol=1e-4)
