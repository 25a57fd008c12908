"""A column's type and its cells decide what kind of feature it is. In doubt, it is refused."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from logs import load, transitions

from dqn.common.errors import UserError
from dqn.data import DataSet
from dqn.runs.migrations import migrated_config

HEADER = "x,action,reward,terminated\n"
REST = {"action": ["a", "b", "a"], "reward": [1, 0, 2], "terminated": [True] * 3}


def with_feature(*cells):
    return HEADER + "".join(f'"{cell}",a,1,1\n' for cell in cells)


def with_actions(*cells):
    return HEADER + "".join(f'1,"{cell}",1,1\n' for cell in cells)


@pytest.fixture(params=["frame", "parquet"])
def saved(request, tmp_path):
    def save(frame):
        frame.to_parquet(tmp_path / "log.parquet")
        return tmp_path / "log.parquet"

    return save if request.param == "parquet" else lambda frame: frame


@pytest.mark.parametrize(
    ("cells", "answers"),
    [
        ([2**60 + 1, 2**60 + 2, 2**60 + 9], [2**60 + 1, 2**60 + 2, 2**60 + 9]),
        ([2**60 + 1, 2**60 + 2], [2**60 + 1, 2**60 + 2]),
        ([10**20 + 1, 10**20 + 2], [str(10**20 + 1), str(10**20 + 2)]),
        (["1.1", "1.10", "2"], ["1.1", "1.10", "2"]),
        (["01", "1"], ["01", "1"]),
        (["$5", "€5"], ["$5", "€5"]),
        (["01", "02"], [1, 2]),
        (["$0.50", "$1,000.00", "$1000"], [0.5, 1000]),
        (["1", " +1", "1.000000", "１", "2"], [1, 2]),
        (["0.5", ".5", "1"], [0.5, 1]),
    ],
)
def test_actions_that_are_spelt_apart_are_kept_apart(tmp_path, cells, answers):
    log = load(tmp_path, with_actions(*cells))
    assert [log.spaces.actions.decode(at) for at in range(log.spaces.actions.count)] == answers
    assert load(tmp_path, with_actions(*cells), log.spaces).fingerprint == log.fingerprint


def test_a_frames_long_action_ids_are_kept_apart(saved):
    ids = [2**60 + 7, 2**60, 2**60 + 1]
    log = DataSet(saved(pd.DataFrame(REST).assign(x=1, action=ids))).load()
    assert [action for _, action, *_ in transitions(log)] == ids


@pytest.mark.parametrize("delimiter", ",;\t|")
@pytest.mark.parametrize("cells", [("950 €", "1.200 €"), ("950", "1.200")])
def test_a_point_that_may_mark_thousands_is_ambiguous(tmp_path, delimiter, cells):
    table = (HEADER + "5,a,{},1\n7,b,{},1\n".format(*cells)).replace(",", delimiter)
    with pytest.raises(UserError, match=r"row 3, column 'reward': '1\.200.* is ambiguous"):
        load(tmp_path, table)
    assert load(tmp_path, table, decimal="comma").returns.tolist() == [950, 1200]


@pytest.mark.parametrize("cells", [("1.250", "19.990"), ("3", "1.234"), ("1.200 €", "0.5 €")])
def test_three_decimals_as_a_program_writes_them_are_read(tmp_path, cells):
    read = load(tmp_path, with_feature(*cells)).frames[0][::2, 0]
    assert read.tolist() == pytest.approx([float(cell.strip(" €")) for cell in cells])


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["01-Jan-24", "02-Feb-24"], "is a date"),
        (["1. März 2024", "2. Mai 2024"], "is a date"),
        (["Jan 5, 2024", "Monday, March 4, 2024"], "is a date"),
        (["2024-01", "2024-02"], "is a date"),
        (["2024Q1", "2024Q2"], "is a date"),
        (["9.99 EUR", "12 EUR"], "is an amount. Take 'EUR' out"),
        (["USD 9.99", "USD 12"], "is an amount. Take 'USD' out"),
        (["1.5kg", "2kg"], "is an amount"),
        (["new", "NA", "loyal"], "'NA' stands for a missing value"),
        (["10115", "01067"], "'01067' starts with a zero"),
        (["$5", "€6"], "'€6' is in another currency"),
        ([1_700_000_000_000 + 3000 * at for at in range(44)], "32-bit floats cannot tell"),
        ([20240101 + day for day in range(9)], "32-bit floats cannot tell"),
    ],
)
def test_cells_that_would_be_the_wrong_kind_of_feature_are_refused(tmp_path, cells, message):
    with pytest.raises(UserError, match=f"column 'x': .*{message}"):
        load(tmp_path, with_feature(*cells))
    named = load(tmp_path, with_feature(*cells), categories="x").spaces.columns[0]
    assert sorted(named.categories) == sorted(map(str, cells))


@pytest.mark.parametrize(
    "cells",
    [["4G", "5G"], ["18-25", "26-35"], ["36 months", "60 months"], ["shop 1", "shop 2"],
     ["May", "June"], ["v1.1", "v1.2"], ["1st", "2nd"], ["None", "Na"], ["Q1", "Q2"]],
)  # fmt: skip
def test_categories_may_hold_digits_and_months(tmp_path, cells):
    assert set(load(tmp_path, with_feature(*cells)).spaces.columns[0].categories) == set(cells)


def test_large_numbers_that_float32_tells_apart_are_features():
    rng = np.random.default_rng(0)
    for x in (rng.integers(10**7, 10**11, 3000), 5000 + 1e-12 * rng.integers(9, size=3000)):
        frame = pd.DataFrame({"x": x, "action": 0, "reward": 0, "terminated": True})
        assert DataSet(frame).load().frames[0][0, 0] == np.float32(x[0])


@pytest.mark.parametrize("cells", [[10115, 80331, 10115], ["01067", "10115", "NA"]])
def test_a_categorical_holds_categories_whatever_its_cells(saved, cells):
    log = DataSet(saved(pd.DataFrame(REST).assign(x=pd.Categorical(cells)))).load()
    assert log.spaces.columns[0].categories == tuple(sorted(set(map(str, cells))))


def test_bins_and_a_dictionary_of_views_are_categories():
    binned = DataSet(pd.DataFrame(REST).assign(x=pd.cut([1, 7, 2], [0, 5, 9]))).load()
    assert binned.spaces.columns[0].categories == ("(0, 5]", "(5, 9]")
    # This is how polars hands over a Categorical.
    x = pa.DictionaryArray.from_arrays(
        pa.array([1, 0, 1], pa.uint32()), pa.array(["old", "new"], pa.string_view())
    )
    assert DataSet(pa.table(REST | {"x": x})).load().spaces.columns[0].categories == ("new", "old")


def test_a_period_is_no_feature_but_gives_the_order(saved):
    months = pd.period_range("2024-01", periods=3, freq="M")[::-1]
    frame = pd.DataFrame(REST).assign(month=months, x=[3, 2, 1], episode=0, terminated=[1, 0, 0])
    with pytest.raises(UserError, match=r"a period is a date.*data\.columns\.step=month"):
        DataSet(saved(frame)).load()
    assert DataSet(saved(frame), {"step": "month"}).load().frames[0][:3, 0].tolist() == [1, 2, 3]


def test_no_level_of_an_unnamed_index_is_a_feature(saved):
    frame = pd.DataFrame(REST | {"x": 1}, pd.MultiIndex.from_arrays([[7, 7, 8], [0, 5, 0]]))
    assert [column.name for column in DataSet(saved(frame)).load().spaces.columns] == ["x"]


@pytest.mark.parametrize("cells", [[1, pd.NA, "2"], [1, pd.NaT, "2"], ["1", " n/a", "2"]])
def test_a_missing_value_among_mixed_cells_is_one(cells):
    log = DataSet(pd.DataFrame(REST).assign(x=cells)).load()
    np.testing.assert_equal(log.frames[0][::2, 0], [1, np.nan, 2])


def test_a_table_may_have_no_column_for_endings(tmp_path):
    table, none = "x,action,reward\n1,a,5\n2,b,6\n3,a,7\n", {"columns": {"terminated": False}}
    steps = [((1,), "a", 5, None), ((2,), "b", 6, None), ((3,), "a", 7, None)]
    assert transitions(load(tmp_path, table, **none)) == steps
    stream = [((1,), "a", 5, (2,)), ((2,), "b", 6, (3,))]
    assert transitions(load(tmp_path, table, unfinished="truncate", **none)) == stream
    frame = pd.read_csv(tmp_path / "log.csv")
    with pytest.raises(UserError, match=r"data\.columns\.terminated=false"):
        DataSet(frame.assign(episode=0)).load()
    assert transitions(DataSet(frame.assign(episode=0), **none).load()) == stream
    assert transitions(DataSet(frame.assign(episode=[4, 5, 6]), **none).load()) == steps


def test_an_episodes_name_in_two_spellings_is_one_or_is_pointed_out(tmp_path):
    table = "episode," + HEADER + "{},1,a,0,0\nzo\u00eb,2,a,0,1\n"
    assert load(tmp_path, table.format("zoe\u0308")).episodes == 1
    with pytest.raises(UserError, match=r"has no end.*Is it episode zo.*, spelt otherwise"):
        load(tmp_path, table.format("Zo\u00eb."))


def test_a_table_that_may_run_backwards_is_told_so(tmp_path):
    table = HEADER + "3,a,10,1\n2,b,0,0\n30,a,10,1\n20,b,0,0\n"
    with pytest.raises(UserError, match=r"may run backwards\. If the newest rows come first, rev"):
        load(tmp_path, table)
    assert "is the order reversed?" in load(tmp_path, table, unfinished="truncate").notes[1]
    with pytest.raises(UserError, match=r"already ended.*If the newest rows come first"):
        DataSet(pd.read_csv(tmp_path / "log.csv").assign(episode=[1, 1, 2, 2])).load()


def test_a_run_of_format_2_gets_its_table_as_it_was_read_then(tmp_path):
    at = np.arange(40)
    frame = pd.DataFrame(
        {
            "who": at % 20,
            "zip": pd.Categorical(at % 3 + 10115),
            "month": pd.period_range("2024-01", periods=40, freq="M"),
            "time": 1_700_000_000_000 + at,
            "day": [f"0{each % 4 + 1}-Jan-24" for each in at],
            "segment": np.array(["NA", "EU"])[at % 2],
            "price": np.array(["950 €", "1.200 $"])[at % 2],
            "action": np.array(["01", "1", str(2**60 + 1)])[at % 3],
            "Reward": at % 7,
            "reward": at % 7,
            "terminated": at >= 20,
        },
        pd.MultiIndex.from_arrays([at, at % 5]),
    )
    frame.to_parquet(tmp_path / "log.parquet")
    node = {"_target_": "dqn.data.DataSet", "source": tmp_path / "log.parquet"}
    node = migrated_config({"format_version": 2, "data": node})["data"]
    del node["_target_"]
    fingerprint = "87e6b5afaab8af3335deb0e33cc34bcc"  # as the release of format 2 has it
    assert DataSet(**node).load().fingerprint == fingerprint


def test_the_chance_is_no_dimension_of_a_recorded_action():
    table = {"obs_0": [1.5, 2.5], "action_0": [0.1, 0.2], "action_1": [0.4, 0.3], "reward": [1, 2]}
    log = DataSet(pd.DataFrame(table | {"action_probability": [0.5, 0.25]})).load()
    assert log.spaces.actions.sizes == (65, 65)
    assert log.probability[log.starts].tolist() == [0.5, 0.25]


def test_rows_that_follow_each_other_are_not_read_as_single_decisions():
    rng = np.random.default_rng(0)
    action, (reward, noise, other) = rng.integers(2, size=300), rng.normal(size=(3, 300))
    table, before = pd.DataFrame({"action": action, "reward": reward}), np.roll(action, 1)
    for features in (
        {"level": noise.cumsum()},
        {"turn": np.arange(300) % 5, "other": other},
        {"stock": before + noise, "other": other},
        {"mood": np.where(before + noise > 0.5, "glad", "sad")},
    ):
        frame = table.assign(**features)
        with pytest.raises(UserError, match="seem to follow each other"):
            DataSet(frame).load()
        assert DataSet(frame, unfinished="truncate").load().episodes == 1
        assert DataSet(frame, {"episode": False}).load().episodes == 300
    single = table.assign(age=noise, income=noise + other / 4, action=(noise + reward > 0) * 1)
    for frame in (single, single.sort_values("age"), single.sort_values("action")):
        assert DataSet(frame.assign(reward=rng.normal(size=300))).load().episodes == 300
