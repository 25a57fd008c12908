"""Fitted Q evaluation, against exact values."""

import dataclasses
import json

import gymnasium
import numpy as np
import pytest
import torch
from harness import log_of
from logged_tasks import Corridor, corridor, played, save, spaces_of

import dqn
from dqn.cli import estimate as command
from dqn.data import Episode
from dqn.mdp import MDP, MDPEnv, Outcomes, evaluate_linear
from dqn.training.estimation import estimate
from dqn.training.estimation.last_layer import Backups, correction
from dqn.training.estimation.procedure import discounted_return


def always(action, count=3):
    return lambda stacks: torch.eye(count)[action].expand(len(stacks[0]), -1)


def test_the_estimate_finds_the_exact_value_beyond_the_time_limit_of_the_log():
    generator = np.random.default_rng(0)
    rows = [
        (2 * state + action, chance, after, 1000.0 * (state + action), False)
        for state in range(4)
        for action in range(2)
        for after, chance in enumerate(generator.dirichlet(np.ones(4)))
    ]
    mdp = MDP("abcd", "xy", Outcomes.from_rows(rows), np.eye(4)[0])
    env = gymnasium.wrappers.TimeLimit(MDPEnv(mdp), 10)
    log = played(env, lambda _: int(generator.random() < 0.3), 400)
    before = torch.get_rng_state()
    found = estimate(always(1, 2), log, 0.99, updates=20)
    exact = evaluate_linear(mdp, np.ones(4, int), 0.99)[0]
    assert found.start_value == pytest.approx(exact, rel=0.05)
    assert 0.85 * exact < found.low < exact < found.high < 1.15 * exact
    assert found.cut_short == pytest.approx(0.99**10) and not found.warnings
    assert found.agreement == pytest.approx(0.3, abs=0.03)
    assert torch.equal(before, torch.get_rng_state())


def test_a_policy_that_takes_what_the_data_lacks_is_warned_of():
    log = dataclasses.replace(corridor(), notes=("a column is not read",))
    found = estimate(always(2), log, 0.9, updates=5)
    assert "a column is not read" in str(found)
    assert (found.unsupported, found.agreement) == (1, 0)
    assert "mostly takes actions that the data hardly holds" in str(found)


def test_the_datas_own_return_is_discounted_and_says_what_was_cut_short():
    episodes = [
        Episode([np.zeros(3)], np.zeros(2), np.array([1, 4]), True),
        Episode([np.zeros(2)], np.zeros(1), np.array([7]), False),
    ]
    log = log_of(spaces_of(Corridor()), episodes)
    assert discounted_return(log, 0.5) == ((3 + 7) / 2, 0.5 / 2)


def backup(here, there):
    one, action = torch.ones(1), torch.zeros(1, dtype=torch.int64)
    return [Backups(one[None] * here, action, one, 0.9 * one, one[None] * there, action, one)]


def test_least_squares_reach_the_fixed_point_and_never_follow_a_divergence():
    assert correction(backup(1, 1), 1, 1, 0.9).item() == pytest.approx(10, rel=1e-3)
    # Tsitsiklis and Van Roy's w → 2w, whose "fixed point" of −1.25 even has the wrong sign.
    assert correction(backup(1, 2), 1, 1, 0.9).item() >= 0


def test_the_command_estimates_a_run_that_never_saw_the_data(tmp_path, capsys):
    keys = {"total_steps": 3000, "gamma": 0.9, "eval": {"every": 0}}
    run = dqn.train(Corridor, learner="tabular", num_envs=4, run_dir=tmp_path / "run", **keys)
    assert run.summary["eval_return_mean"] == 10
    save(file := tmp_path / "log.csv", corridor())
    file.write_text(file.read_text().replace("reward", "profit"))
    capsys.readouterr()
    options = ["--data", str(file), "--json", "--updates", "20", "data.columns.reward=profit"]
    command.main([str(run.path), *options])
    found = json.loads(capsys.readouterr().out)
    assert found["start_value"] == pytest.approx(10 * 0.9**3, rel=0.02)
    with pytest.raises(dqn.UserError, match="does not know its discount"):
        dqn.estimate(run.policy, file)
    with pytest.raises(dqn.UserError, match="gamma=2"):
        dqn.estimate(run, file, gamma=2)


def test_a_key_that_is_typed_counts_even_with_its_default_value():
    typed = command._data_keys(["data.ignore=[]", "data.columns.reward=null"])
    assert typed == {"ignore": [], "columns": {"reward": None}}
