import math
from typing import NamedTuple

import numpy as np
import pytest
from harness import loop_of
from small_mdps import on_mdp

from dqn.envs import Step
from dqn.training.evaluation import Move
from dqn.training.evaluation.budget import Protocol
from dqn.training.evaluation.calibration import Calibration
from dqn.training.evaluation.evaluator import Evaluator


class Played(NamedTuple):
    values: list  # one more than rewards: the last is of the state that the episode ended in
    rewards: list
    ending: str  # terminated, truncated or capped
    lives_lost: tuple = ()  # at these steps


def figures(episodes, gamma, clip=False, members=1):
    """Shows the episodes side by side, as an evaluation does."""
    calibration = Calibration(members, len(episodes), gamma, clip)
    lengths = np.array([len(episode.rewards) for episode in episodes])
    endings = np.array([episode.ending for episode in episodes])
    for t in range(lengths.max() + 1):
        counted, ended = t < lengths, t == lengths - 1
        # An env that has finished shows leftovers, which must not count.
        value = np.array([e.values[t] if t < len(e.values) else 1e3 for e in episodes])
        reward = np.array([e.rewards[t] if t < len(e.rewards) else 1e3 for e in episodes])
        lost = np.array([t in episode.lives_lost for episode in episodes])
        flags = ended & (endings == "terminated"), ended & (endings == "truncated"), ~counted, lost
        step, actions = Step([], reward, *flags), np.zeros(len(episodes), int)
        calibration(Move(t, step, value[:, None], actions, counted, step, ended))
    return [np.array(row) for row in calibration.figures().values()]


@pytest.mark.parametrize(
    ("episode", "clip", "overestimation"),
    [
        (Played([5, 3, 99], [1, 2], "terminated"), False, 4 - (2 + 2) / 2),
        (Played([5, 3, 99], [7, -4], "terminated"), True, 4 - (0.5 - 1) / 2),
        (Played([5, 3, 99], [1, 2], "terminated", (0,)), False, 4 - (1 + 2) / 2),
        # The returns are completed to 4 and 6, and the states count for 3/4 and 1/2.
        (Played([5, 3, 8], [1, 2], "truncated"), False, (8 - 10) / 1.25),
        (Played([5, 3, 8], [1, 2], "capped"), False, (8 - 10) / 1.25),
        # The true value is 2 throughout, and the cut hides none of the error.
        (Played([5, 5, 5], [1, 1], "truncated"), False, 3),
    ],
)
def test_hand_worked_episodes(episode, clip, overestimation):
    predicted = np.mean(episode.values[:-1])
    expected = [predicted, predicted - overestimation, overestimation]
    assert np.concatenate(figures([episode], 0.5, clip)) == pytest.approx(expected)


def test_without_discount_or_ending_nothing_is_claimed():
    _, obtained, overestimation = figures([Played([5, 5, 5], [1, 1], "capped")], 1)
    assert math.isnan(obtained[0]) and math.isnan(overestimation[0])


def naive_overestimation(episodes, gamma, clip):
    error = weight = 0
    for values, rewards, ending, lives_lost in episodes:
        for start in range(len(rewards)):
            total, discount = 0, 1
            for t in range(start, len(rewards)):
                total += discount * (np.clip(rewards[t], -1, 1) if clip else rewards[t])
                discount *= 0 if t in lives_lost else gamma
            discount *= ending != "terminated"
            error += values[start] - total - discount * values[-1]
            weight += 1 - discount
    return error / weight


@pytest.mark.parametrize("gamma", [0, 0.9, 1])
@pytest.mark.parametrize("clip", [False, True])
def test_random_episodes_agree_with_a_naive_sum(gamma, clip):
    rng = np.random.default_rng(0)
    episodes = [
        Played(rng.normal(size=n + 1), 2 * rng.normal(size=n), ending, rng.integers(15, size=2))
        for ending in ["terminated", "truncated", "capped"] * 8
        for n in [rng.integers(1, 10)]
    ]
    expected = [naive_overestimation(half, gamma, clip) for half in (episodes[:12], episodes[12:])]
    assert figures(episodes, gamma, clip, members=2)[2] == pytest.approx(expected)


@pytest.mark.parametrize(("limit", "cap"), [(4, 100), (100, 4)])
@pytest.mark.parametrize(("clip", "truth"), [(False, 6), (True, 2)])
def test_an_evaluation_finds_the_true_value_whatever_cuts_it_short(limit, cap, clip, truth):
    config = on_mdp({0: {0: [(1, 0, 3)]}}, num_envs=1)
    loop = loop_of(config.changed(env=config.env | {"max_episode_steps": limit}))
    loop.learner.network.network.table.fill_(10)
    protocol = Protocol(0, 3, 3, num_envs=2, epsilon=0, max_steps=cap)
    _, logged = Evaluator(loop, protocol, 0.5, clip).scorer.measure(3)
    assert (logged["value/predicted"], logged["value/obtained"]) == ([10], [pytest.approx(truth)])
