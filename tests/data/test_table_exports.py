"""Tables as businesses export them: with their own names, blanks, dates, and no endings."""

import datetime
import io
import json
import shlex
import sys

import numpy as np
import openpyxl
import pandas as pd
import pytest
import torch
from logs import SHOP, load, transitions

import dqn
from dqn.cli import main
from dqn.common.errors import Mendable, UserError
from dqn.data import DataSet
from dqn.data.holdout import Holdout
from dqn.data.tables import blocks
from dqn.envs import Spaces
from dqn.networks import Encoder

CRM = """\
Customer ID;Date;Signup date;City;Age;Offer;Profit
7;13.01.2024;13.01.2024;Köln;30;Email;1,50 €
8;14.01.2024;14.01.2024;Wien;;Call;2,00 €
7;13.02.2024;13.01.2024;Köln;30;Call;3,00 €
8;14.02.2024;14.01.2024;Wien;;Email;4,00 €
8;14.03.2024;14.01.2024;Wien;;Call;5,00 €
8;14.04.2024;14.01.2024;Wien;;Email;6,00 €
"""
STEPS = {"columns": {"step": "t"}}


def test_one_command_line_mends_all_of_an_exports_problems(tmp_path, monkeypatch, capsys):
    (file := tmp_path / "my crm.csv").write_text(CRM, "cp1252")
    given = ["experiment=offline", f"data.source={file}", f"run_dir={tmp_path / 'run'}"]
    monkeypatch.setattr(sys, "argv", ["dqn", "train", *given, "data.ignore=[City]"])
    monkeypatch.setattr(sys, "excepthook", sys.excepthook)
    monkeypatch.setattr(main.gc, "set_threshold", lambda count: None)
    with pytest.raises(SystemExit):
        main.main()
    message = capsys.readouterr().err
    assert "the table has 6 problems" in message
    assert shlex.split(message.splitlines()[-1]) == [
        *("dqn", "train", *given),
        *("data.columns.action=Offer", "data.columns.reward=Profit", "data.encoding=cp1252"),
        *("data.columns.episode=Customer_ID", "data.columns.step=Date"),
        *('data.ignore=[City,"Signup date"]', "data.unfinished=infer"),
    ]


def test_bad_cells_of_several_columns_are_named_together(tmp_path):
    table = SHOP.replace("1180", "118O").replace("7.5,false", "oops,false").replace("4.75", "?")
    with pytest.raises(Mendable, match="has 4 problems") as refusal:
        load(tmp_path, table.replace("terminated", "done"))
    for place in ("3, column 'stock'", "7, column 'price'", "8, column 'reward'"):
        assert f"row {place}" in str(refusal.value)
    assert refusal.value.overrides == ["data.columns.terminated=done"]


def test_a_refusal_also_advises_against_features_that_tell_nothing():
    rng, count = np.random.default_rng(0), 6000
    names = ["idle", "one", "other", "chooser", "copy", "blank"]
    frame = pd.DataFrame(rng.normal(size=(count, 6)), columns=names).assign(
        level=lambda x: x["copy"]
    )
    frame["action"] = 1 * (frame.chooser + rng.normal(size=count) > 0)
    frame.loc[rng.random(count) < 0.1, "blank"] = np.nan
    gain = frame.one * frame.other + (frame.action - 0.5) * frame.level + frame.blank.isna()
    frame["profit"] = gain + 2 * rng.normal(size=count)
    with pytest.raises(Mendable) as refusal:
        DataSet(frame).load()
    assert refusal.value.overrides[1] == "'data.ignore=[idle,copy]'"
    assert len(DataSet(frame, {"reward": "profit"}).load().spaces.columns) == 7


def test_luck_that_lasts_for_an_episode_neither_makes_nor_hides_a_features_effect():
    rng, (count, length) = np.random.default_rng(0), (200, 40)
    idle, real, luck = rng.normal(size=(3, count)).repeat(length, 1)
    weather, noise = rng.normal(size=(2, count * length))
    frame = pd.DataFrame({"idle": idle, "real": real, "weather": weather}).assign(
        episode=np.arange(count).repeat(length),
        action=rng.integers(2, size=len(noise)),
        profit=real + luck + 0.15 * weather + noise,
        terminated=np.tile(np.arange(length) == length - 1, count),
    )
    with pytest.raises(Mendable) as refusal:
        DataSet(frame).load()
    assert refusal.value.overrides[1:] == ["'data.ignore=[idle]'"]


def test_a_role_that_no_name_suggests_is_left_to_the_user():
    with pytest.raises(Mendable) as refusal:
        DataSet({"x": [1], "did": [0], "Net profit": [1]}).load()
    keys = ["data.columns.action=NAME", "data.columns.reward=Net_profit"]
    assert refusal.value.overrides == keys


@pytest.mark.parametrize(
    "times",
    [
        [1, 2, 3, 4],
        [202411, 202412, 202501, 202502],
        [20241230, 20241231, 20250101, 20250102],
        ["2024-11", "2024-12", "2025-01", "2025-02"],
        ["30.12.2024", "31.12.2024", "1.1.2025", "02.01.2025"],
        ["12/30/2024 11:00 PM", "12/31/2024 11:00 PM", "1/1/2025 11:00 PM", "1/2/2025 11:00 PM"],
        ["30 Dec 2024", "31-Dec-2024", "1 January 2025", "02-Jan-2025"],
    ],
)
def test_who_stops_before_the_log_does_has_left(times, monkeypatch):
    monkeypatch.setattr(blocks, "_BLOCK_CELLS", 10)
    rows = [("a", 3), ("b", 0), ("a", 1), ("c", 2), ("a", 0), ("a", 2), ("d", 2), ("d", 3)]
    frame = pd.DataFrame([(who, times[t], t, 0, 1) for who, t in rows])
    frame.columns = ["episode", "t", "x", "action", "reward"]
    log = DataSet(frame, unfinished="infer", **STEPS).load()
    steps = [(now[0], after and after[0]) for now, _, _, after in transitions(log)]
    assert steps == [(0, 1), (1, 2), (2, 3), (0, None), (2, None), (2, 3)]


def test_without_dates_only_mixed_rows_show_who_has_left():
    frame = pd.DataFrame({"episode": list("abcabcacac"), "x": 1, "action": 0, "reward": 1})
    log = DataSet(frame, unfinished="infer").load()
    assert log.terminal[log.last].tolist() == [False, True, False]
    with pytest.raises(UserError, match=r"must know when each episode stops.*data\.columns\.step"):
        DataSet(frame.sort_values("episode"), unfinished="infer").load()


def test_dates_that_could_be_in_either_order_are_refused(tmp_path):
    table = "episode,t,x,action,reward,terminated\na,01/02/2024,1,0,0,0\na,02/01/2024,2,0,0,0\n"
    with pytest.raises(UserError, match=r"'01/02/2024' is ambiguous.*data\.dates=day_first"):
        load(tmp_path, table, **STEPS)
    for dates, order in (("day_first", [2, 1]), ("month_first", [1, 2])):
        log = load(tmp_path, table, unfinished="truncate", dates=dates, **STEPS)
        assert log.frames[0][:, 0].tolist() == order
    with pytest.raises(UserError, match=r"row 3, .*'01/13/2024' is not a date with the day first"):
        load(tmp_path, table.replace("01/02", "13/01").replace("02/01", "01/13"), **STEPS)


def test_single_decisions_need_no_flags_unless_a_customer_recurs():
    columns = {"x": [1, 5, 2, 4], "action": np.array([[0], [1], [1], [0]]), "reward": [1, 2, 3, 4]}
    assert transitions(DataSet(columns).load())[:2] == [((1,), 0, 1, None), ((5,), 1, 2, None)]
    with pytest.raises(UserError, match=r"data\.columns\.episode=user_id"):
        DataSet(columns | {"user_id": [8, 9, 8, 9]}).load()


def test_a_last_row_with_no_action_is_the_last_observation(tmp_path):
    table = "x,action,reward,terminated,truncated\n1,a,5,0,0\n2,,,0,1\n3,b,6,0,0\n4,,,1,0\n"
    log = load(tmp_path, table)
    assert transitions(log) == [((1,), "a", 5, (2,)), ((3,), "b", 6, None)]
    assert log.action.tolist() == [0, 0, 1, 1]
    with pytest.raises(UserError, match=r"row 3, .*Only an episode's last row"):
        load(tmp_path, table.replace("2,,,0,1", "2,,,0,0"))


def test_a_file_with_no_header_is_told_so(tmp_path):
    with pytest.raises(UserError, match="has no header"):
        load(tmp_path, "2.5,0,1.0,1.0\n3.5,1,1.0,1.0\n")


def test_workbooks_json_lines_and_folders_give_the_same_data(tmp_path):
    text = SHOP.replace("1200,", ",").replace("régulier,true", ",true")
    frame, clean = pd.read_csv(io.StringIO(text)), load(tmp_path, text).fingerprint
    frame.to_json(tmp_path / "log.jsonl.gz", orient="records", lines=True)
    (tmp_path / "log.json").write_text("\n".join(map(json.dumps, frame.to_dict("records"))))
    with pd.ExcelWriter(tmp_path / "log.xlsx") as book:
        pd.DataFrame({"about": ["a shop"] * 20}).to_excel(book, sheet_name="Notes")
        frame.to_excel(book, sheet_name="Log", startrow=2, index=False)
    frame.to_parquet(tmp_path / "by episode", partition_cols=["episode"])
    (tmp_path / "parts").mkdir()
    for at in range(len(frame)):
        frame[at : at + 1].dropna(axis=1).to_parquet(tmp_path / f"parts/part-{at + 8}.parquet")
    for name in ("log.jsonl.gz", "log.json", "log.xlsx", "by episode"):
        assert DataSet(tmp_path / name).load().fingerprint == clean, name
    assert DataSet(tmp_path / "parts").load(load(tmp_path, text).spaces).fingerprint == clean
    frame.drop(columns="episode").to_parquet(tmp_path / "by action", partition_cols=["action"])
    with pytest.raises(UserError, match="order of its rows is lost"):
        DataSet(tmp_path / "by action").load()


def test_a_workbook_keeps_its_times_and_the_numbers_of_its_rows(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["episode", "t", "x", "action", "reward", "terminated"])
    book.active.append([1, datetime.datetime(2024, 1, 2), 3, "a", 0, True])
    book.active.append([1, datetime.datetime(2024, 1, 1, 9), 2, "a", 0, False])
    book.active.append([1, datetime.datetime(2024, 1, 1, 8), 1, "a", 0, False])
    book.save(file := tmp_path / "log.xlsx")
    assert DataSet(file, **STEPS).load().frames[0][:3, 0].tolist() == [1, 2, 3]
    book.active["E3"] = "oops"
    book.save(file)
    with pytest.raises(UserError, match="row 3, column 'reward': 'oops'"):
        DataSet(file, **STEPS).load()


def test_a_missing_number_reaches_a_network_as_the_median_and_a_flag(tmp_path):
    log = load(tmp_path, "a,b,action,reward\n1,,0,0\n2,10,0,0\n3,NA,0,0\n4,30,0,0\n")
    encoder = Encoder(Spaces.from_description(log.spaces.describe()), rescale=False)
    assert encoder((torch.tensor(log.frames[0][:4:2, None]),)).tolist() == [[1, 20, 1], [2, 10, 0]]


def offers(count, cities):
    """A call pays just where the age or the city is unknown."""
    rng = np.random.default_rng(0)
    age = np.where(rng.random(count) < 0.3, np.nan, rng.integers(18, 80, count))
    frame = pd.DataFrame({"age": age, "x": rng.random(count), "city": rng.choice(cities, count)})
    frame["action"] = rng.choice(["call", "wait"], count)
    unknown = frame.age.isna() | frame.city.isna()
    return frame.assign(reward=1.0 * (unknown == (frame.action == "call")))


@pytest.mark.slow
def test_blanks_serve_in_training_use_export_and_the_next_nights_run(tmp_path):
    keys = {"experiment": "offline", "holdout": {"choose": 0, "estimate": 0}}
    keys |= {"torso": {"hidden": [32, 32]}}
    data = offers(600, ["Köln", "Wien", None])
    run = dqn.train(
        data=data, total_steps=3000, steps_per_update=4, run_dir=tmp_path / "one", **keys
    )
    policy, row = dqn.load(run), {"age": 49, "x": 0.5, "city": "Wien"}
    assert policy.act(row) == "wait"
    for blank in (None, np.nan, "", pd.NA):
        assert policy.act(row | {"age": blank}) == policy.act(row | {"city": blank}) == "call"
    with pytest.raises(UserError, match=r"x must be a number.*never blank"):
        policy.act(row | {"x": None})

    model = torch.export.load(dqn.export(policy, tmp_path / "model.pt2")).module()
    numbers = torch.tensor([[np.nan, 0.5], [49, 0.5], [49, np.nan], [np.inf, 0.5]])
    assert model(numbers, torch.full((4, 1), 2))[1].tolist() == [0, 1, -(2**31), -(2**31)]

    grown = pd.concat([data, offers(50, ["Bern"]).assign(x=[np.nan, 0.5] * 25)], ignore_index=True)
    later = dqn.train(data=grown, total_steps=8, init_from=run, run_dir=tmp_path / "two", **keys)
    assert (dqn.load(later).act_batch(data) == policy.act_batch(data)).mean() > 0.98
    assert dqn.load(later).act(row | {"city": "Bern", "x": None}) in ("call", "wait")


def test_a_new_category_leaves_the_same_episodes_held_out():
    data = offers(2000, ["Köln", "Wien"])
    logs = [DataSet(each).load() for each in (data, pd.concat([data, offers(9, ["Bern"])]))]
    before, after = (Holdout.of(log, 0.1, 0.2).split(log).estimate for log in logs)
    assert before.any()
    assert (after[: len(before)] == before).all()
