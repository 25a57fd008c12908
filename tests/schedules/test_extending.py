"""A new `total_steps` makes no schedule jump."""

import random

import pytest
from run_tools import go_on, stopped_at, tiny

from dqn.api.running.launch import start
from dqn.learners import DeepLearner
from dqn.schedules import Clock, Scheduled
from dqn.schedules.linear import LearningRate

FALLING = {"start": 1.0, "end": 0.0}


def replanned(clock, total_steps):
    new = Clock(total_steps, clock.steps)
    new.follow_on_from(clock.plans())
    return new


def at(schedule, clock, step):
    clock.steps = step
    return schedule.at(clock)


def test_a_doubled_run_warms_its_rate_up_and_leaves_epsilon_at_its_end():
    clock = replanned(Clock(1000, 1000), 2000)
    rate, epsilon = LearningRate("lr", FALLING), Scheduled("e", FALLING | {"over": "80%"})
    rates = [at(rate, clock, step) for step in (1000, 1050, 1100, 1500, 2000)]
    assert rates == pytest.approx([0, 0.225, 0.45, 0.25, 0])
    assert [at(epsilon, clock, step) for step in (1000, 1200, 2000)] == [0, 0, 0]


def test_a_share_spreads_what_is_left_of_it_over_the_steps_that_are_left():
    clock, beta = replanned(Clock(1000, 500), 2500), Scheduled("beta", FALLING)
    assert [at(beta, clock, step) for step in (500, 1500, 2500)] == pytest.approx([0.5, 0.25, 0])


@pytest.mark.parametrize("seed", range(10))
def test_no_change_of_plan_makes_a_jump_or_moves_a_schedule_in_steps(seed):
    rng, clock = random.Random(seed), Clock(100_000)
    share = Scheduled("e", FALLING | {"over": f"{rng.randint(10, 100)}%"})
    rate, in_steps = LearningRate("lr", FALLING), LearningRate("lr", FALLING | {"over": 500_000})
    for _ in range(4):
        earlier = share.at(clock)
        clock.steps = rng.choice([clock.total_steps, rng.randint(clock.steps, clock.total_steps)])
        before = share.at(clock), rate.at(clock)
        assert before[0] <= earlier + 1e-4
        assert in_steps.at(clock) == max(0, 1 - clock.steps / 500_000)
        clock = replanned(clock, clock.steps + rng.randint(1000, 200_000))
        assert (share.at(clock), rate.at(clock)) == pytest.approx(before, abs=1e-4)


@pytest.mark.slow
def test_an_extended_run_has_no_jump_and_resumes_exactly(tmp_path, monkeypatch):
    seen, prepare = {}, DeepLearner.prepare

    def watched(learner, clock):
        due = prepare(learner, clock)
        seen[clock.steps] = learner.schedules()
        return due

    monkeypatch.setattr(DeepLearner, "prepare", watched)
    for name in "ab":
        start(tiny(tmp_path / name))
    end = seen[max(seen)]
    seen.clear()
    [whole] = go_on(tmp_path / "a", total_steps=1200)
    assert {each["epsilon"] for each in seen.values()} == {end["epsilon"]}
    rates = [each["lr"] for each in seen.values()]
    assert rates[0] < 0.1 * max(rates)

    with stopped_at(440):
        go_on(tmp_path / "b", total_steps=1200)
    assert go_on(tmp_path / "b")[0]["weights_sha256"] == whole["weights_sha256"]
