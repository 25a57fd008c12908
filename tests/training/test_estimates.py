"""Estimates from logs, against exact values."""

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
from dqn.data import LoggedEpisode
from dqn.data.holdout import Split
from dqn.mdp import MDP, MDPEnv, Outcomes, evaluate_linear
from dqn.networks.critic import Critic
from dqn.training import estimation
from dqn.training.estimation.correction import Residuals, Starts, corrected, interval, margin
from dqn.training.estimation.endings import discounted_return, unknown_endings
from dqn.training.estimation.last_layer import Backups, correction
from dqn.training.estimation.procedure import value_on
from dqn.training.estimation.transitions import Transitions


def on(log, gamma):
    return Transitions(log, Split.unseen(log), gamma, torch.device("cpu"))


def estimate(policy, log, gamma, updates):
    return estimation.estimate(policy, on(log, gamma), updates=updates)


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


@pytest.mark.parametrize(("pay", "going_on"), [(0.1, 0), (0.02, 0), (0.5, 0.8)])
def test_the_interval_holds_the_true_value_in_most_logs_whatever_the_critic_says(pay, going_on):
    generator, logs, size = np.random.default_rng(1), 30, 100
    episodes = [
        LoggedEpisode(
            [generator.integers(5, size=steps + 1)],
            generator.integers(2, size=steps),
            generator.random(steps) < pay,
            True,
        )
        for steps in generator.geometric(1 - going_on, logs * size)
    ]
    data, exact = on(log_of(spaces_of(Corridor()), episodes), 0.9), pay / (1 - 0.9 * going_on)
    wrong = Critic(data.log.spaces, 3 * exact, exact).requires_grad_(False)
    wrong(data.stacks(torch.arange(500)))
    chosen, found = torch.ones(len(data.log), dtype=torch.int64), []
    for index in range(logs):
        own = data.split.estimate & (data.split.piece // size == index)
        found.append(interval([value_on(data, wrong.eval(), chosen, own)], -pay, 1 - pay))
    value, low, high = np.array(found).T
    assert ((low < exact) & (exact < high)).sum() >= 27
    assert abs(value.mean() - exact) < value.std() / 2
    # Where about one reward is due, even an exact interval is far wider than the spread suggests.
    assert np.median(high - low) < (0.2 if pay < 0.1 else 7 * value.std())


def test_a_step_has_the_influence_that_leaving_it_out_has():
    torch.manual_seed(0)
    here, there = 100 * torch.rand(2, 30, 3).double()
    error, discount = torch.randn(30).double(), torch.full((30,), 0.5).double()
    steps = Residuals(here, there, error, discount, torch.arange(30))
    starts = Starts(here[:1], torch.zeros(1).double(), torch.zeros(1).long())

    def plain(rows):
        system = here[rows].T @ (here[rows] - 0.5 * there[rows])
        return float(here[0] @ torch.linalg.solve(system, here[rows].T @ error[rows]))

    found, every = corrected(steps, starts), torch.arange(30)
    # The ridge moves each figure a little.
    assert found.value == pytest.approx(plain(every), abs=0.05)
    expected = [plain(every) - plain(every != row) for row in range(30)]
    assert np.corrcoef(found.influence[:30], expected)[0, 1] > 0.98


def test_a_margin_is_students_over_episodes_and_wider_where_one_makes_the_variance():
    influence = torch.tensor([1.0, 1, -1, -1, 2, -2])
    assert margin(influence, torch.tensor([0, 0, 1, 1, 2, 3])) == pytest.approx(3.182 * 4, 1e-3)
    assert margin(torch.eye(1000)[0], torch.arange(1000)) == pytest.approx(4.30, abs=0.01)


@pytest.mark.parametrize(
    ("lengths", "changes", "gamma", "refused"),
    [
        (range(1, 25), {}, 0.99, "cannot show whether those ended"),
        ([3, 24, 24, 24, 9], {}, 0.9, "1 of its 5 episodes stop sooner"),
        ([10] * 20, {}, 1, "has no limit"),
        ([10] * 20 + [4], {}, 0.99, None),  # a time limit, and then the recording's end
        ([5000], {}, 0.99, None),
        (range(40, 60), {}, 0.9, None),  # What comes so late hardly counts.
        (range(1, 25), {}, 0, None),
        (range(1, 25), {"whole": False}, 0.99, None),
    ],
)
def test_a_log_with_no_ending_is_refused_only_if_episodes_may_have_ended(
    lengths, changes, gamma, refused
):
    episodes = [LoggedEpisode([np.zeros(n + 1)], np.zeros(n), np.ones(n), False) for n in lengths]
    log = dataclasses.replace(log_of(spaces_of(Corridor()), episodes), **changes)
    reason = unknown_endings(log, gamma)
    assert refused in reason if refused else reason is None
    assert gamma == 1 or unknown_endings(log, gamma, endless=True) is None
    log.terminal[-1] = True
    assert unknown_endings(log, gamma) is None


def test_a_policy_that_takes_what_the_data_lacks_is_warned_of():
    log = dataclasses.replace(corridor(), notes=("a column is not read",))
    found = estimate(always(2), log, 0, updates=90)
    assert "a column is not read" in str(found)
    assert (found.unsupported, found.agreement) == (1, 0)
    assert "mostly takes actions that the data hardly holds" in str(found)


def test_the_datas_own_return_is_discounted_and_says_what_was_cut_short():
    episodes = [
        LoggedEpisode([np.zeros(3)], np.zeros(2), np.array([1, 4]), True),
        LoggedEpisode([np.zeros(2)], np.zeros(1), np.array([7]), False),
    ]
    log = log_of(spaces_of(Corridor()), episodes)
    assert discounted_return(log, 0.5) == ((3 + 7) / 2, 0.5 / 2)


def backup(here, there):
    one, action = torch.ones(1), torch.zeros(1, dtype=torch.int64)
    return [Backups(one[None] * here, action, one, 0.9 * one, one[None] * there, action)]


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
