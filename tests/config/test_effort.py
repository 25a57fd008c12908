"""`effort` buys updates, whatever else sets their rate."""

import pytest
from harness import settings

from dqn.common.errors import UserError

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
