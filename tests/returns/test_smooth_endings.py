"""Chances in the place of endings: closer to exact values where those are luck, and else unused."""

import dataclasses
import functools
import math

import gymnasium
import numpy as np
import pytest
import torch
from harness import log_of, settings
from logged_tasks import played, spaces_of
from torch.testing import assert_close

from dqn.common.errors import UserError
from dqn.config.building.build import build_loop
from dqn.data import LoggedEpisode
from dqn.envs.none import NoEnv
from dqn.networks import Readout, ScalarHead
from dqn.replay import Batch
from dqn.replay.logged import SURPRISE
from dqn.returns import NStep, SmoothEndings
from dqn.targets import Estimates, Munchausen, Network
from dqn.training.estimation.ending_chances import with_ending_chances
from dqn.values import ActionValues

T = torch.tensor
HEAD = ScalarHead(1, functools.partial(Readout, num_actions=2))
GAMMA, STATES = 0.9, 20
OFFLINE = ("experiment=offline", "data.source=log.csv", f"gamma={GAMMA}", "torso.hidden=[8]")
CHANCES = np.linspace(0.05, 0.15, STATES)[:, None] + [0, 0.05]  # of an ending, [state, action]


class Shape:
    observation_space = gymnasium.spaces.Box(0, STATES, (1,))
    action_space = gymnasium.spaces.Discrete(2)


def log_with(chances, episodes=600, prize=0.0):
    """Every state and action is drawn at random. A step pays 1, and an ending `prize` more."""
    rng, found = np.random.default_rng(0), []
    for _ in range(episodes):
        states, actions = rng.integers(STATES, size=301), rng.integers(2, size=300)
        steps = 1 + int((rng.random(300) < chances[states[:-1], actions]).argmax())
        frames, rewards = np.float32(states[: steps + 1, None]), np.ones(steps)
        rewards[-1] += prize
        found.append(LoggedEpisode([frames], actions[:steps], rewards, True))
    return log_of(spaces_of(Shape), found)


def loop_on(log, *overrides, **changes):
    config = settings(*OFFLINE, *overrides).changed(**changes)
    envs = NoEnv().stand_in("", log.spaces, range(config.seeds))
    return build_loop(config, envs, torch.device("cpu"), log=log)


def exact_values(chances):
    q = np.zeros_like(chances)
    for _ in range(200):
        q = 1 + GAMMA * (1 - chances) * q.max(1).mean()
    return q


def learnt_values(replay, returns):
    """Where a table settles that is set to the mean of the log's targets, again and again."""
    batch = replay.reader.read(replay.ring.starts).map_obs(lambda raw: raw[0].flatten().long())
    pair, q = batch.obs * 2 + batch.action, torch.zeros(STATES, 2, 1)
    estimates = Estimates(None, lambda states: ActionValues(HEAD, q[states]), None)
    for _ in range(60):
        targets = returns(batch, Network(), estimates).mean()
        q.view(-1).copy_(pair.bincount(targets) / pair.bincount())
    return q.squeeze(-1).numpy()


def by_hand(rule):
    """Of a step that ends and one that does not, each at a chance of ¼, with γ = ½."""
    now = T([8.0, 8]).expand(2, 2).unsqueeze(-1)
    batch = Batch(now, T([0, 0]), T([1.0, 1]), T([0, 0.5]), now + 4, None, None, None)
    batch = batch._replace(extras={SURPRISE: T([0.75, -0.25])})
    estimates = Estimates(None, functools.partial(ActionValues, HEAD), None)
    return SmoothEndings(0.5)(batch, rule, estimates).mean()


def test_targets_by_hand():
    # The plain targets are 1 and 7. Weighted by ¼ and ¾, both pairs have a mean of 5.5.
    assert by_hand(Network()).tolist() == [1 + 0.5 * 0.75 * 8, 7 - 0.5 * 0.25 * 8]


def test_a_rules_bonus_counts_once():
    bonus, now, then = -0.5 * math.log(2), 8 + math.log(2), 12 + math.log(2)
    expected = T([0.5 * 0.75 * now, 0.5 * then - 0.5 * 0.25 * now]) + 1 + bonus
    assert_close(by_hand(Munchausen(tau=1, alpha=0.5)), expected)


def test_values_come_closer_to_the_exact_ones():
    replay, exact = loop_on(log_with(CHANCES)).learner.replay, exact_values(CHANCES)
    smooth, plain = (learnt_values(replay, x) - exact for x in (SmoothEndings(GAMMA), NStep()))
    assert smooth.std() < 0.8 * plain.std()
    assert abs(smooth.mean()) < 0.03 * exact.mean()


def test_a_sure_ending_among_lucky_ones_keeps_its_full_cost():
    (chances := CHANCES.copy())[7, 0] = 1
    replay = loop_on(log_with(chances)).learner.replay
    assert replay.log.ending_chance is not None
    learnt = learnt_values(replay, SmoothEndings(GAMMA))
    assert learnt[7, 0] == pytest.approx(1)
    assert learnt == pytest.approx(exact_values(chances), rel=0.1)


def test_an_action_too_rare_to_judge_keeps_its_outcomes():
    log = log_with(CHANCES, 300)
    rare = (log.first.cumsum() <= 3) & ~log.last
    log.action[:] = rare
    chances = with_ending_chances(log).ending_chance
    np.testing.assert_array_equal(chances[rare], np.roll(log.terminal, -1)[rare])
    assert 0 < np.median(chances[~rare]) < 0.2


def test_held_out_endings_have_no_say_in_the_chances():
    def chances(other_ending):
        log = log_with(CHANCES, 300)
        log = dataclasses.replace(log, held_out=log.first.cumsum() > 200)
        log.terminal[log.held_out & log.last] = other_ending
        return with_ending_chances(log).ending_chance[~log.held_out]

    np.testing.assert_array_equal(chances(True), chances(False))


def test_cartpoles_endings_are_learnt_as_they_happened():
    rng = np.random.default_rng(0)
    log = played(gymnasium.make("CartPole-v1"), lambda _: int(rng.integers(2)), 150)
    (default := loop_on(log, total_steps=240)).run()
    (plain := loop_on(log, "returns=n_step", total_steps=240)).run()
    assert "the features foretell them" in default.learner.replay.log.notes[-1]
    weights = (each.learner.network.state_dict() for each in (default, plain))
    assert_close(*weights, rtol=0, atol=0)


@pytest.mark.parametrize(
    ("episodes", "prize", "overrides"),
    [(99, 0, ()), (200, 10, ()), (200, 0, ("head=quantile",)), (200, 0, ("bound_targets=true",))],
    ids=["few endings", "a prize for ending", "a distribution", "bounds"],
)
def test_chances_are_not_used_where_they_could_mislead(episodes, prize, overrides):
    loop = loop_on(log_with(CHANCES, episodes, prize), *overrides)
    assert loop.learner.replay.log.ending_chance is None


def test_a_graph_and_a_resume_give_the_same_weights_for_several_seeds():
    def loop(graphs):
        return loop_on(log, total_steps=96, steps_per_update=4, seeds=2, cpu_graphs=graphs)

    log = log_with(CHANCES, 150)
    (stopped := loop(False)).tick()
    state = stopped.state_dict()
    (resumed := loop(False)).load_state_dict(state)
    resumed.run()
    (whole := loop(True)).run()
    assert whole._update.captured and whole.learner.replay.log.ending_chance is not None
    weights = (each.learner.network.state_dict() for each in (whole, resumed))
    assert_close(*weights, rtol=0, atol=0)


@pytest.mark.parametrize("further", [(), ("experiment=demonstrations", "data.source=log.csv")])
def test_a_run_that_plays_is_refused(further):
    with pytest.raises(UserError, match=r"returns=smooth_endings .* log"):
        settings("env=acrobot", "returns=smooth_endings", *further)
