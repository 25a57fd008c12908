"""`effort` buys updates, whatever else sets their rate."""

import pytest
from harness import settings

from dqn.api.running.assembly import assembled
from dqn.common.errors import UserError
from dqn.config.surveyed import as_surveyed_for
from dqn.runs.incidental import was_begun_with

UNTUNED = ("env=gym", "env.id=Acrobot-v1")


@pytest.mark.parametrize(
    ("overrides", "steps_per_update", "lr"),
    [
        ((*UNTUNED, "effort=4"), 6, 1e-3),
        ((*UNTUNED, "effort=0.5"), 48, 2e-3),
        ((*UNTUNED, "effort=4", "total_steps=2000"), 0.25, 2e-4),
        ((*UNTUNED, "effort=4", "lr=0.01", "steps_per_update=8"), 2, 0.01),
        (("env=cartpole", "effort=4"), 16, 0.01),
    ],
)
def test_it_multiplies_the_updates_and_lowers_an_automatic_rate(overrides, steps_per_update, lr):
    found = settings(*overrides)
    assert (found.steps_per_update, found.lr) == (steps_per_update, lr)


@pytest.mark.parametrize("effort", [0, -1, "high", 101])
def test_an_impossible_effort_is_refused(effort):
    with pytest.raises(UserError, match="effort"):
        settings(f"effort={effort}")


@pytest.mark.parametrize(
    ("overrides", "period", "decay", "end"),
    [
        (["total_steps=2e4"], 64, 1.0, 0.05),
        (["total_steps=4e5"], 256, 0.25, 0.05),
        (["total_steps=2e6"], 256, 0.05, 0.05),
        (["optimizer.weight_decay=0"], 256, 0, 0.05),
    ],
)
def test_factored_actions_change_only_what_was_left_open(overrides, period, decay, end):
    run = settings("env=gym", "env.id=Pendulum-v1", *overrides).suited(factored=True)
    assert run.target_sync["period"] == period
    assert (run.optimizer["weight_decay"], run.exploration["epsilon"]["end"]) == (decay, end)


@pytest.mark.parametrize(
    ("numbers", "override", "capacity"),
    [
        (1000, "total_steps=2e5", 200_000),
        (1001, "total_steps=2e5", 50_000),
        (1, "total_steps=2e4", 50_000),
        (1, "total_steps=2e6", 500_000),
        (1, "replay.capacity=9000", 9000),
    ],
)
def test_factored_actions_get_a_long_replay_but_for_large_observations(numbers, override, capacity):
    wide = "env.id=surveyed_envs:Wide", f"+env.kwargs.numbers={numbers}"
    asked = settings("env=gym", *wide, "extra_steps=false", "env.instances=many", override)
    with assembled(asked, fresh=True) as parts:
        assert parts.settings.replay["capacity"] == capacity
        assert was_begun_with(parts.settings.model_dump(), asked.model_dump())


def test_a_task_with_no_ending_keeps_the_usual_replay_and_so_does_its_resume():
    asked = settings("env=gym", "env.id=Pendulum-v1")
    with assembled(asked, fresh=True) as parts:
        stored = parts.settings
    assert stored.replay["capacity"] == 50_000
    assert as_surveyed_for(stored, asked).suited(factored=True) == stored.changed(
        precision="auto", env=asked.env
    )
