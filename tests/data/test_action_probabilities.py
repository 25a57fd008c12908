"""A log of single decisions with their probabilities gets the doubly robust estimate."""

import numpy as np
import pandas as pd
import pytest
import torch

from dqn.common.errors import Mendable, UserError
from dqn.data import DataSet
from dqn.data.holdout import Split
from dqn.training.estimation import estimate
from dqn.training.estimation.correction import interval
from dqn.training.estimation.one_step import doubly_robust
from dqn.training.estimation.transitions import Transitions


def corrected(value, reward, weight):
    columns = (torch.tensor(each, dtype=torch.float64) for each in (value, reward, weight))
    return doubly_robust(*columns, torch.arange(len(value)), spread=1.0)


def test_the_estimate_is_as_worked_out_by_hand():
    found = corrected([1, 2, 3], [3, 9, 2], [2, 0, 4])
    assert found.value == pytest.approx(((1 + 2 * 2) + 2 + (3 - 4)) / 3)
    assert found.influence.tolist() == [1.5, 0, -1.5]


def test_the_interval_covers_the_truth_though_the_critic_is_wrong():
    rng, covered = np.random.default_rng(0), 0
    for _ in range(200):
        x = rng.random(400)
        chance = 0.1 + 0.8 * x
        weight = (rng.random(400) < chance) / chance
        _, low, high = interval([corrected(2 - x, rng.random(400) < x, weight)], 0, 0)
        covered += low < 0.5 < high
    assert 180 <= covered < 200


def test_a_log_that_never_takes_the_action_gives_a_wide_interval():
    _, low, high = interval([corrected([1] * 500, [0] * 500, [0] * 500)], 0, 0)
    assert (low, high) == pytest.approx((-0.96, 2.96), abs=0.01)


def test_the_probabilities_mend_what_no_feature_shows():
    """Staff mostly call those who would buy anyway. Calling everyone earns 0.5, and not 0.9."""
    rng = np.random.default_rng(0)
    keen = rng.random(4000) < 0.5
    chance = np.where(keen, 0.9, 0.1)
    call = rng.random(4000) < chance
    frame = pd.DataFrame({"x": rng.random(4000), "action": 1 * call, "reward": 1 * keen})
    log = DataSet(frame.assign(action_probability=np.where(call, chance, 1 - chance))).load()
    assert [column.name for column in log.spaces.columns] == ["x"]
    data = Transitions(log, Split.unseen(log), 0.99, torch.device("cpu"))
    found = estimate(lambda stacks: torch.eye(2)[1].expand(len(stacks[0]), 2), data, updates=30)
    assert 0.3 < found.low < 0.5 < found.high < 0.7
    assert "doubly robust" in found.notes[0]


def test_a_column_of_them_is_recognized_and_checked():
    rng = np.random.default_rng(0)
    action = rng.choice(3, 600, p=[0.7, 0.2, 0.1])
    frame = pd.DataFrame({"x": rng.random(600), "action": action, "reward": rng.random(600)})
    with pytest.raises(Mendable) as refusal:
        DataSet(frame.assign(score=np.array([0.7, 0.2, 0.1])[action])).load()
    assert refusal.value.overrides == ["data.columns.action_probability=score"]
    for wrong in (0, 70):
        with pytest.raises(UserError, match="cannot be the chance of an action"):
            DataSet(frame.assign(action_probability=wrong)).load()
