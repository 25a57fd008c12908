"""A policy that has learnt from a table takes its rows, and answers in its words."""

import io
import json
import zipfile
from dataclasses import replace

import numpy as np
import onnxruntime
import pandas as pd
import pyarrow as pa
import pytest
import torch
from logs import SHOP

import dqn
from dqn.cli import export
from dqn.common.errors import UserError
from dqn.data.rows import observations_of
from dqn.data.sharing import encoding_to_share

ROW = {"stock": 38, "price": 5.25, "segment": "big, loyal", "member": False}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("shop")
    (folder / "shop.csv").write_text(SHOP, "utf-8")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_DATA_HOME", str(folder))
        data, run_dir = str(folder / "shop.csv"), folder / "run"
        keys = {"total_steps": 64, "cpu_graphs": False}
        return dqn.train(experiment="offline", data=data, run_dir=run_dir, **keys).path


@pytest.fixture(scope="module")
def policy(run):
    return dqn.load(run)


def test_a_row_may_be_given_in_order_or_by_name(policy):
    frame = pd.read_csv(io.StringIO(SHOP))
    expected = policy.q_values(list(ROW.values()))
    for row in (
        tuple(ROW.values()),
        np.array(list(ROW.values())),
        dict(reversed(ROW.items())),
        frame.iloc[4],
        list(frame.itertuples())[4],
    ):
        np.testing.assert_array_equal(policy.q_values(row), expected)
    assert policy.act(ROW) == ["call back", "discount", "wait"][expected.argmax()]
    assert (policy.q_values(ROW | {"segment": "new"}) != expected).all()


def test_a_batch_may_be_a_frame_an_array_or_a_list_of_rows(policy):
    frame = pd.read_csv(io.StringIO(SHOP))
    rows = frame.to_dict("records")
    masks = np.eye(3, dtype=bool)[np.arange(len(rows)) % 3] | np.eye(3, dtype=bool)[0]
    expected = [policy.act(row, mask) for row, mask in zip(rows, masks, strict=True)]
    for batch in (frame, frame[list(ROW)].to_numpy(), rows, frame.to_dict("list")):
        assert policy.act_batch(batch, masks).tolist() == expected


@pytest.mark.parametrize(
    ("row", "message"),
    [
        (ROW | {"segment": "neww"}, "never seen 'neww' as segment.*Did you mean 'new'"),
        (ROW | {"price": "high"}, "price must be a number, not 'high'"),
        (ROW | {"price": None}, "price must be a number"),
        ({"stock": 1}, "'price' is missing"),
        ([1, 2, "new"], "has 3 values. This agent takes 4: stock, price, segment, member"),
    ],
)
def test_a_bad_row_is_refused(policy, row, message):
    with pytest.raises(UserError, match=message):
        policy.act(row)
    with pytest.raises(UserError, match=f"row 1: .*{message}"):
        policy.act_batch([ROW, row])


@pytest.mark.slow
def test_an_exported_model_says_how_to_encode_a_row(run, policy, tmp_path, capsys):
    export.main([str(run), "--out", str(tmp_path / "shop.onnx")])
    assert "segment: 0 = big, loyal, 1 = new, 2 = régulier" in capsys.readouterr().out
    session = onnxruntime.InferenceSession(tmp_path / "shop.onnx")
    encoding = json.loads(session.get_modelmeta().custom_metadata_map["dqn.encoding"])
    numbers, categories = encoding["inputs"].values()
    inputs = [
        np.float32([[ROW[each["name"]] for each in numbers]]),
        np.int64([[each["categories"].index(ROW[each["name"]]) for each in categories]]),
    ]
    q, action = session.run(None, dict(zip(encoding["inputs"], inputs, strict=True)))
    np.testing.assert_allclose(q[0], policy.q_values(ROW), rtol=1e-3, atol=1e-3)
    assert encoding["actions"][action[0]] == policy.act(ROW)

    stored = {"dqn.encoding": ""}
    torch.export.load(dqn.export(policy, tmp_path / "shop.pt2"), extra_files=stored)
    assert json.loads(stored["dqn.encoding"]) == encoding


def test_a_polars_or_arrow_table_is_read_by_name(policy):
    frame = pd.read_csv(io.StringIO(SHOP))
    found = observations_of(policy.spaces, pa.Table.from_pandas(frame[frame.columns[::-1]]))
    np.testing.assert_equal(found, observations_of(policy.spaces, frame))


def with_categories(policy, values):
    columns = [replace(c, categories=values) if c.categories else c for c in policy.spaces.columns]
    return replace(policy.spaces, columns=tuple(columns))


@pytest.mark.parametrize(
    ("values", "asks"),
    [
        ([f"Customer {at}" for at in range(200)], True),
        (["ann@example.com", "bo@example.com"], True),
        (["+44 20 7946 0000", "none"], True),
        (["basic", "premium", "3 @ 5", "2024-01-31"], False),
        ([str(shop) for shop in range(200)], False),
    ],
)
def test_words_that_may_be_private_are_shared_only_on_request(policy, values, asks):
    as_actions = replace(
        policy.spaces,
        actions=replace(policy.spaces.actions, sizes=(len(values),), labels=tuple(values)),
    )
    for spaces in (with_categories(policy, tuple(values)), as_actions):
        assert f'"{values[-1]}"' in json.dumps(encoding_to_share(spaces, True))
        assert f'"{values[-1]}"' not in json.dumps(encoding_to_share(spaces, False))
        if asks:
            with pytest.raises(UserError, match=f"the {len(values)} values of .*--names"):
                encoding_to_share(spaces, None)
        else:
            assert encoding_to_share(spaces, None) == encoding_to_share(spaces, True)


def test_so_are_addresses_that_have_become_the_names_of_columns(policy):
    first, *others = policy.spaces.columns
    spaces = replace(policy.spaces, columns=(replace(first, name="to_a@example.com"), *others))
    with pytest.raises(UserError, match=r"columns such as 'to_a@example\.com'.*--names"):
        encoding_to_share(spaces, None)
    assert "example.com" in json.dumps(encoding_to_share(spaces, True))
    without = json.dumps(encoding_to_share(spaces, False))
    assert "example.com" not in without and others[0].name in without


def test_addresses_reach_an_exported_file_only_on_request(policy, tmp_path):
    spaces = with_categories(policy, ("a@example.com", "b@example.com", "c@example.com"))
    policy, out = dqn.Policy(policy.q_function, spaces, policy.device), tmp_path / "shop.pt2"
    with pytest.raises(UserError, match="3 values of 'segment' as plain text"):
        dqn.export(policy, out)
    assert not list(tmp_path.iterdir())
    with zipfile.ZipFile(dqn.export(policy, out, names=False)) as archive:
        content = b"".join(map(archive.read, archive.namelist()))
    assert b'{"name": "segment", "count": 3}' in content and b"example.com" not in content
