"""`run.scalars` holds what TensorBoard shows."""

import random

import numpy as np
import pandas as pd
from harness import TINY
from synthetic_runs import write_events, write_run
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import dqn
from dqn.runs.scalars import event_files, read_scalars


def in_tensorboard(folder):
    events = EventAccumulator(str(folder), {"scalars": 0}).Reload()
    found = {
        tag: {e.step: e.value for e in events.Scalars(tag)} for tag in events.Tags()["scalars"]
    }
    return {tag: points for tag, points in found.items() if points}


def by_tag(table):
    return {tag: c.dropna().to_dict() for tag, c in table.set_index("step").items() if c.count()}


class OfOneSeed(dqn.Callback):
    def on_log(self, run, step, scalars):
        if run.member == 1:
            run.log("own/step", step)


def test_several_seeds_and_a_resume(tmp_path):
    own = {"callbacks": [OfOneSeed()], "log_every": 100, "cpu_graphs": False}
    first = dqn.train("cartpole", overrides=TINY, seeds=2, seed=5, run_dir=tmp_path, **own)
    run = dqn.resume(first, total_steps=600, **own)
    table = pd.DataFrame(run.scalars)
    assert sorted(set(table.seed)) == [5, 6]
    for member, (_, rows) in zip(run.seeds, table.groupby("seed"), strict=True):
        assert by_tag(rows.drop(columns="seed")) == in_tensorboard(member.path)
    assert table.dropna(subset="learn/q").step.max() >= 600
    assert set(table.dropna(subset="own/step").seed) == {6}
    assert first.scalars["step"].max() == first.seeds[0].summary["env_steps"]


def test_crashes_and_resumes_at_any_place_read_as_in_tensorboard(tmp_path):
    rng = random.Random(0)
    for case in range(20):
        (folder := tmp_path / str(case)).mkdir()
        for start in (0, *(rng.randrange(12) for _ in range(3))):
            steps = range(start, start + rng.randrange(8))
            write_events(folder, {step: {rng.choice("ab"): rng.random()} for step in steps}, start)
            file = event_files(folder)[-1]
            file.write_bytes(file.read_bytes()[: -rng.randrange(1, 60)])
        files = [file.read_bytes() for file in event_files(folder)]
        assert read_scalars(files) == in_tensorboard(folder)
    for junk in (bytes(100), b"\x04" + bytes(11) + b"\xff" * 100, rng.randbytes(100)):
        assert read_scalars([*files, junk]) == in_tensorboard(folder)


def test_no_history_and_tags_that_are_names_of_columns(tmp_path):
    folder = write_run(tmp_path / "run", cap=10)
    assert pd.DataFrame(dqn.Run(folder).scalars).empty
    write_events(folder, {10: {"step": 1, "a": 2}, 20: {"a": 3}})
    expected = {"step": [10, 20], "a": [2, 3], "step_": [1, np.nan]}
    np.testing.assert_equal(dqn.Run(folder).scalars, expected)
