"""A verdict needs evidence, and is the same in any units."""

import math

import numpy as np
import pytest

from dqn.training.evaluation import Scores
from dqn.training.evaluation.final import earlier_is_better, is_far_behind
from dqn.training.evaluation.results import Moments
from dqn.training.evaluation.verdict import Outcome, verdict


def scores(returns, cut=False):
    returns = [float(each) for each in returns]
    return Scores(returns, [480] * len(returns), cut=list(range(len(returns) * cut)))


def around(mean, std, size=20):
    return mean + std * np.resize([1.0, -1.0], size)


def judged(final, random, best=None, training=(300, 150), values=(70, 100), unit=1, **changes):
    final_cut, random_cut = changes.pop("cut", (False, False))
    final, random = np.multiply(final, unit), np.multiply(random, unit)
    return verdict(
        Outcome(
            **{"steps": 1000, "updates": 50, "gamma": 0.99, "best_step": 500} | changes,
            final=scores(final, final_cut),
            best=scores(final if best is None else np.multiply(best, unit)),
            random=scores(random, random_cut),
            training=Moments(training[0] * unit, training[1] * unit, 200),
            predicted=values[0] * unit,
            obtained=values[1] * unit,
        )
    )


GOOD, RANDOM, FLAT = around(480, 40), around(22, -11), around(-200, 0)


@pytest.mark.parametrize("unit", [1e-3, 1, 1e4])
@pytest.mark.parametrize(
    ("final", "random", "changes", "words"),
    [
        (GOOD, RANDOM, {}, None),
        (GOOD, RANDOM, {"values": (math.nan, 100)}, None),
        ([-4], [-4], {"training": (-6, 3)}, None),
        ([9, 9], [20, 30], {"training": (12, 4), "values": (2000, 100)}, None),
        # These episodes all missed a rare prize, which training has met.
        (around(0, 0), around(1.35, 1), {"training": (9, 29), "values": (10, 0)}, None),
        # An agent that has no costs left, and whose values are a little below 0.
        (around(0, 0), around(-50, 0.1), {"training": (-1, 0.1), "values": (-0.5, 0)}, None),
        # No episode was played as far as its reward.
        (FLAT, FLAT, {"training": (-200, 0), "cut": (True, True)}, None),
        (around(24, 12), RANDOM, {"training": (23, 12)}, None),
        (around(22, 12, 1000), around(22, -11, 1000), {"training": (23, 12)}, "gamma=0.9995"),
        (around(9, 1), RANDOM, {"training": (12, 4)}, "only about 100 steps ahead"),
        (around(9, 1), RANDOM, {"training": (12, 4), "gamma": 0.998}, "too few steps"),
        (around(9, 1), RANDOM, {"training": (12, 4), "gamma": 1}, "too few steps"),
        (around(9, 1), RANDOM, {"training": (12, 4), "gamma": 0}, "too few steps"),
        (around(9, 1), RANDOM, {"training": (60, 20)}, "stuck without its random moves"),
        (FLAT, FLAT, {"training": (-200, 0)}, "If a higher score is possible"),
        (FLAT, RANDOM, {"cut": (True, False)}, "round in circles"),
        (around(120, 30), RANDOM, {"best": GOOD}, "below its best"),
        (around(300, 250, 2), RANDOM, {"best": [500, 500]}, None),
        (GOOD, RANDOM, {"values": (2000, 100)}, "feeding on themselves"),
        (GOOD, RANDOM, {"values": (2, 120), "training": (300, 50)}, "time to grow"),
        (GOOD, RANDOM, {"updates": 0}, "no update"),
    ],
)
def test_the_verdict_is_the_same_in_any_units(final, random, changes, words, unit):
    line = judged(final, random, unit=unit, **changes)
    assert line is None if words is None else words in line


@pytest.mark.parametrize("episodes", [1, 2, 5, 20, 200])
def test_an_agent_that_is_better_is_hardly_ever_told_that_it_is_not(episodes):
    rng, wrong = np.random.default_rng(episodes), 0
    for _ in range(200):
        instances = rng.exponential(100, episodes)  # They differ far more than the players do.
        final, random = instances + rng.normal([[0.5], [0]], 1, (2, episodes))
        wrong += judged(final, random, training=(100, 1), values=(math.nan, 0)) is not None
    assert wrong <= 4


def test_earlier_weights_must_win_by_two_standard_errors_of_the_paired_difference():
    final = np.array([0, 1000, 2000, 3000])
    # Gains of g ± 1 have a standard error of 0.577.
    assert earlier_is_better(scores(final + around(1.2, 1, 4)), scores(final))
    assert not earlier_is_better(scores(final + around(1.1, 1, 4)), scores(final))
    assert not earlier_is_better(scores(final), scores(final))


def test_steady_weights_are_not_given_up_for_later_ones_that_sometimes_fail():
    steady = around(-84, 9, 12)
    erratic = np.where(np.arange(12) < 2, -500, steady)
    assert earlier_is_better(scores(steady), scores(erratic))
    assert not earlier_is_better(scores(erratic), scores(steady))


def test_earlier_weights_need_not_play_again_if_even_their_lucky_score_is_behind():
    # Each mean has a standard error of 0.707, so their difference has one of 1.
    earlier = [0.0, 1.0, 2.0, 3.0, 4.0]
    assert is_far_behind(earlier, scores(np.add(earlier, 3.01)))
    assert not is_far_behind(earlier, scores(np.add(earlier, 2.99)))
    assert not is_far_behind(earlier[:4], scores(np.add(earlier, 100)))
