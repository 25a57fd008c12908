"""The benchmark suite's bookkeeping: what counts as level, and which runs are run."""

import argparse
import importlib
import sys
from pathlib import Path

import gymnasium
import numpy as np
import pytest


@pytest.fixture
def suite(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "scripts")
    return importlib.import_module("benchmarks.suite")


@pytest.mark.parametrize(
    ("ours", "expected"), [(-121, "behind"), (-119, "level"), (-81, "level"), (-79, "ahead")]
)
def test_level_is_within_a_twentieth_of_the_better_peers_lead(suite, ours, expected):
    means = {"dqn": ours, "sb3_dqn": -300, "sb3_ppo": -100, "random": -500}
    assert suite.standing(means) == expected


def test_only_missing_rows_are_run_and_seeds_are_averaged(suite, tmp_path, capsys):
    results = tmp_path / "suite.csv"
    for side, seed, score in [("dqn", 0, 1), ("dqn", 1, 0), ("sb3_dqn", 0, 0), ("sb3_ppo", 0, 1)]:
        suite.append(results, ("catch", side, seed, 20_000), score, 1)
    suite.append(results, ("catch", "dqn", 0, 100), -1, 1)  # a trial with another budget
    parser = argparse.ArgumentParser()
    suite.add_options(parser)
    options = parser.parse_args(["--results", str(results), "--tasks", "catch"])
    suite.suite(argparse.Namespace(**vars(options), steps=None, peer_python=sys.executable))
    scores = suite.read(results)
    assert len(results.read_text().splitlines()) == 7
    assert scores["catch", "random", 0, 20_000] == pytest.approx(-0.8, abs=0.15)  # 1 column in 10
    printed = capsys.readouterr().out
    assert "| catch | 20,000 | 0.500 ± 0.707 | 0.000 | 1.00 |" in printed
    assert "| 2/1/1/1 | behind |" in printed and "on 0 of 1 tasks" in printed


@pytest.mark.parametrize("name", ["KeyCorridorS3R1", "RedBlueDoors-6x6", "DoorKey-5x5", "Unlock"])
def test_remembered_views_are_minigrids_own(suite, name):
    pytest.importorskip("minigrid")
    ours = importlib.import_module("benchmarks.suite_tasks")._minigrid(name)
    theirs, rng = gymnasium.make(f"MiniGrid-{name}-v0"), np.random.default_rng(0)
    for seed in range(20):
        assert np.array_equal(ours.reset(seed=seed)[0], theirs.reset(seed=seed)[0]["image"])
        for action in rng.integers(6, size=100):
            assert np.array_equal(ours.step(action)[0], theirs.step(action)[0]["image"])
