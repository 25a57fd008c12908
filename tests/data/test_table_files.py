"""A table is read the same however it was saved, or else the message says where it is wrong."""

import gzip
import io
import re
import unicodedata

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from logs import SHOP, load, rewritten, transitions

from dqn.common.errors import UserError
from dqn.data import DataSet, log
from dqn.data.tables import csv_table
from dqn.envs import Spaces

HEADER = "x,action,reward,terminated\n"


def numbers(change):
    return lambda cell: change(cell) if re.fullmatch(r"-?[\d.]+", cell) else cell


def grouped(cell):
    return f"{float(cell):,}".removesuffix(".0")


def test_a_log_is_read_as_worked_out_by_hand(tmp_path):
    shop = load(tmp_path, SHOP)
    assert [column.name for column in shop.spaces.columns] == [
        "stock",
        "price",
        "segment",
        "member",
    ]
    assert shop.spaces.columns[2].categories == ("big, loyal", "new", "régulier")
    assert transitions(shop)[3:] == [
        ((40, 5.25, 0, 2), "discount", 12, (38, 5.25, 0, 0)),
        ((38, 5.25, 0, 0), "call back", 0.125, (30, 4.75, 0, 0)),
        ((2500, np.float32(1020.4), 1, 1), "wait", 7.5, (2400, np.float32(1020.4), 0, 1)),
        ((2400, np.float32(1020.4), 0, 1), "discount", 2.5, None),
    ]
    assert shop.returns.tolist() == [1247.25, 11.125, 10]
    assert shop.describe()[:3] == [
        "7 transitions in 3 episodes, with a mean return of 422.79",
        "features: stock, price, segment (3 categories), member",
        "actions: call back 14.3%, discount 42.9%, wait 42.9%",
    ]
    again = Spaces.from_description(shop.spaces.describe())
    assert (again.columns, again.actions) == (shop.spaces.columns, shop.spaces.actions)


SAVED = {
    "bom": SHOP.encode("utf-8-sig"),
    "utf-16": rewritten(delimiter="\t").encode("utf-16"),
    "utf-16 big end": ("\ufeff" + SHOP).encode("utf-16-be"),
    "cr": SHOP.replace("\n", "\r"),
    "decomposed": unicodedata.normalize("NFD", SHOP),
    "quotes": rewritten(quoting=1),
    "spaces": rewritten(lambda cell: f" {cell}\u00a0"),
    "capitals": SHOP.replace("true", "TRUE").replace("false", "FALSE").replace("action", "Action"),
    "german": rewritten(numbers(lambda cell: cell.replace(".", ",")), delimiter=";")
    .replace("true", "WAHR")
    .replace("false", "FALSCH"),
    "thousands": rewritten(numbers(grouped)),
    "points for thousands": rewritten(
        numbers(lambda cell: grouped(cell).translate(str.maketrans(".,", ",."))), delimiter=";"
    ),
    "money": SHOP.replace("19.99", "$19.99").replace("-3.25", "(3.25)").replace("0.125", "12.5%"),
    "blank rows": SHOP.replace("\n2,40", "\n,,,,,,,,\n\n2,40") + ",,,,,,,,\n  \n\n",
    "blank columns": SHOP.replace("\n", ",,\n"),
    "title": "Shop log\n\n" + SHOP,
    "sep line": "sep=;\n" + rewritten(delimiter=";"),
    "numpy's header": "# " + SHOP,
    "pandas index twice": pd.read_csv(io.StringIO(SHOP)).to_csv().replace(",ep", "Unnamed: 0.1,ep"),
    "pandas index": pd.read_csv(io.StringIO(SHOP)).to_csv(),
}


@pytest.mark.parametrize("way", SAVED)
def test_a_file_as_spreadsheets_save_it_is_the_same_data(tmp_path, way):
    clean, saved = load(tmp_path, SHOP), load(tmp_path, SAVED[way])
    assert saved.fingerprint == clean.fingerprint
    assert saved.spaces.describe() == clean.spaces.describe()
    assert len(saved.notes) - len(clean.notes) == way.startswith(("title", "sep", "pandas"))


def test_every_format_gives_the_same_data(tmp_path):
    frame, clean = pd.read_csv(io.StringIO(SHOP)), load(tmp_path, SHOP).fingerprint
    frame.sample(frac=1, random_state=0).sort_index().to_parquet(tmp_path / "log.parquet")
    for source in (
        tmp_path / "log.parquet",
        frame,
        frame.set_index("episode"),
        frame.astype({"segment": "category", "action": object}),
        frame.convert_dtypes(),
        frame.astype(str),
        frame.to_dict("list"),
        pa.Table.from_pandas(frame),
    ):
        assert DataSet(source).load().fingerprint == clean
    assert load(tmp_path, gzip.compress(SHOP.encode()), name="log.csv.gz").fingerprint == clean
    assert load(tmp_path, SHOP.encode("cp1252"), encoding="cp1252").fingerprint == clean


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("1180", "1181"),
        ("12,", "13,"),
        ("new", "neu"),
        ("call back", "call"),
        ("2.5,true,false", "2.5,false,true"),
    ],
)
def test_changed_content_changes_the_fingerprint(tmp_path, old, new):
    changed = load(tmp_path, SHOP.replace(old, new))
    assert changed.fingerprint != load(tmp_path, SHOP).fingerprint


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (SHOP.replace("1180", "118O"), "row 3, column 'stock': '118O' is not a number"),
        (SHOP.replace("1200", "12OO"), "row 2, column 'stock': '12OO' is not a number"),
        (SHOP.replace("-3.25", ""), "row 4, column 'reward': the cell is empty"),
        ("Title\n\n" + SHOP.replace("\n2,40,", "\n \n\n2,?,"), "row 9, column 'stock': '.' is not"),
        (SHOP.replace("call back", " "), "row 6, column 'action': the cell is empty"),
        (SHOP.replace("7.5,false", "7.5,2"), "row 8, column 'terminated': '2' is not true or"),
        (SHOP.replace("0.125", "1e39"), "row 6, column 'reward': '1e39' is too large"),
        (SHOP.replace("0.125", '"0,5"'), "row 6, column 'reward'.*with a decimal point"),
        (SHOP.replace("call back", "Wait"), "row 6, column 'action': 'Wait' is spelt 'wait'"),
        (SHOP.replace("call back", "#N/A"), "row 6, column 'action': '#N/A' stands for a missing"),
        (SHOP.replace("call back", "3"), "row 6, column 'action': '3' is a number, but"),
        (SHOP.replace('"big, loyal"', "big, loyal"), "row 6: it should have 9 cells, not 10"),
        (SHOP.replace("reward", "profit"), "no column 'reward'.*data.columns.reward=profit"),
        (SHOP.replace("terminated", "done"), "data.columns.terminated=done"),
        (SHOP.replace("episode", "episode_id"), "data.columns.episode=episode_id"),
        (SHOP.replace("price", "Reward"), r"'Reward', which seems to be 'reward'.*data.keep="),
        (SHOP.replace("call back", '"call back'), "row 6: .*Is a quote left open"),
        ('action,reward,terminated,x\na,1,1,"b\na,1,1,c\n', "row 2, column 'x': a quote is left"),
        (SHOP.replace("price", "next_obs"), "'next_obs', which seems to tell what followed"),
        (SHOP.replace("price", "stockNext"), "'stockNext', which seems .*to 'next_stock'"),
        (SHOP.replace("member", "Done"), r"'Done', which seems .*data.ignore=\[Done\]"),
        (SHOP.replace("price", "stock"), "two columns that are named 'stock'"),
        (SHOP.replace("price", ""), "row 2, column 3: '19.99' is in a column that has no name"),
        (SHOP.encode("cp1252"), "row 4, is not UTF-8 text.*data.encoding=cp1252"),
        ("x;action;reward;terminated\n1.234;a;1;1\n", "row 2, column 'x'.*data.decimal"),
        (HEADER + '"1,234",a,1,1\n', "row 2, column 'x': '1,234' is ambiguous"),
        (HEADER + "2024-01-31,a,1,1\n", "is a date or a time.*data.columns.step=x"),
        (HEADER + "".join(f"id{at},a,1,1\n" for at in range(60)), r"data.ignore=\[x\]"),
        (HEADER + "".join(f"1,{at},1,1\n" for at in range(60)), "round these to a few"),
        ("action,reward,terminated\na,1,1\n", "no column of features"),
        (HEADER, "no rows below its header"),
        (HEADER.strip(), "no rows below its header"),
        ("\n", "is empty"),
        (b"PAR1 and no more", "not a whole Parquet file"),
    ],
    ids=lambda value: re.sub(r"\W", "", str(value))[-24:],
)
def test_a_mistake_is_named_with_its_row_and_column(tmp_path, content, message):
    with pytest.raises(UserError, match=message):
        load(tmp_path, content)


def test_a_feature_may_be_named_after_something_to_come(tmp_path):
    assert load(tmp_path, SHOP.replace("price", "next_bill")).spaces.columns[1].name == "next_bill"


def test_an_action_can_show_the_decimal_mark(tmp_path):
    read = load(tmp_path, "x;action;reward;terminated\n1;0,5;1;1\n2;1;1;1\n")
    assert read.spaces.actions.labels == (0.5, 1)


def test_a_column_that_is_mostly_missing_does_not_become_categories(tmp_path):
    with pytest.raises(UserError, match=r"'1.5' is a number, but the column mostly holds text"):
        load(tmp_path, HEADER + "none,a,1,1\n" * 5 + "1.5,a,1,1\n")


def test_rows_are_numbered_rightly_far_into_a_file(tmp_path, monkeypatch):
    monkeypatch.setattr(csv_table, "_HEAD_BYTES", 256)
    rows = ["1,a,1,1", " ", "", ",,,"] * 300 + ["1,a,oops,1"]
    with pytest.raises(UserError, match="row 1,202, column 'reward'"):
        load(tmp_path, HEADER + "\n".join(rows))


def test_a_frame_names_rows_by_position():
    frame = pd.DataFrame({"x": 1, "action": 0, "reward": [1.0, np.nan], "terminated": True})
    with pytest.raises(
        UserError, match=r"row 1 \(counting from 0\), column 'reward': the cell is empty"
    ):
        DataSet(frame).load()
    with pytest.raises(UserError, match="column 'x': 'l' is not a number"):
        DataSet(frame.assign(x=[1, "l"])).load()


def test_the_keys_settle_what_is_ambiguous(tmp_path):
    table = "Zip;size;Offer made;gain;done;memo\n10115;1.234;b;1;1;\n20095;2.500;a;1;1;x\n"
    columns = {"action": "offer_made", "reward": "gain", "terminated": "done"}
    keys = {"columns": columns, "ignore": "memo", "categories": ["zip"], "actions": ["c", "b", "a"]}
    read = load(tmp_path, table, decimal="comma", **keys)
    assert transitions(read) == [((1234, 0), "b", 1, None), ((2500, 1), "a", 1, None)]
    assert read.spaces.columns[0].categories == ("10115", "20095")
    assert read.action_counts.tolist() == [0, 1, 1]
    assert load(tmp_path, table, decimal="point", **keys).frames[0][0] == np.float32(1.234)


@pytest.mark.parametrize(
    ("cells", "answers"),
    [
        (["2", "1.0", "3"], [1, 2, 3]),
        (["10", "0", "5"], [0, 5, 10]),
        (["0.5", "-1"], [-1.0, 0.5]),
        (["TRUE", "FALSE"], [0, 1]),
        (["10%", "5%"], [0.05, 0.1]),
    ],
)
def test_the_actions_are_those_that_occur(tmp_path, cells, answers):
    read = load(tmp_path, HEADER + "".join(f"1,{cell},0,1\n" for cell in cells))
    actions = read.spaces.actions
    assert [actions.decode(index) for index in range(actions.count)] == answers
    assert (
        load(tmp_path, (tmp_path / "log.csv").read_text(), read.spaces).fingerprint
        == read.fingerprint
    )


def test_a_file_name_is_no_pattern_and_no_address(tmp_path):
    (tmp_path / "log1.csv").write_text("other")
    assert load(tmp_path, SHOP, name="log[1]*'.csv").transitions == 7
    with pytest.raises(UserError, match=r"no file .*log\?"):
        DataSet(tmp_path / "log?.csv").load()
    with pytest.raises(UserError, match="is an address"):
        DataSet(f"file://{tmp_path}/log1.csv").load()


@pytest.mark.parametrize("name", ["log.csv", "log.parquet"])
def test_data_that_cannot_fit_is_refused_before_its_rows_are_read(tmp_path, monkeypatch, name):
    frame = pd.DataFrame({"x": 1, "action": 0, "reward": 1, "terminated": [1] * 9_999 + [7]})
    getattr(frame, f"to_{name[4:]}")(tmp_path / name, index=False)
    monkeypatch.setattr(log, "free_host_memory", lambda: 100_000)
    with pytest.raises(UserError, match=r"cannot fit in memory: its 10,00\d rows"):
        DataSet(tmp_path / name).load()
