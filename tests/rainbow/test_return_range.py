import pytest
from harness import TINY, settings, train

from dqn.config.return_range import Rewards, range_of


@pytest.mark.parametrize(
    ("episodes", "gamma", "expected"),
    [
        ([Rewards([1] * 9, 1)], 0.99, (0, 100)),  # staying alive
        ([Rewards([1] * 9, 1)], 1, (0, 1000)),
        ([Rewards([-1] * 50)], 0.9, (-10, 5)),  # a cost per step, and a goal not yet found
        ([Rewards([0, 0], 0), Rewards([0], 7)], 0.99, (0, 7)),  # a prize that ends the episode
        ([Rewards([0, 0, 0, 1], -1)], 0.9, (-1, 5)),  # points now and then
        ([Rewards([0] * 9)], 0.99, (0, 1)),
        ([Rewards([0, 1, 1]), Rewards([])], 0, (0, 1)),  # logistic regression
    ],
)
def test_ranges_by_hand(episodes, gamma, expected):
    assert range_of(episodes, gamma) == expected


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [
        (("head=logistic", "env.id=CartPole-v1"), (0, 100)),
        (("head=categorical", "env.id=FrozenLake-v1"), (0, 1)),
        (("head=categorical", "env.id=MountainCar-v0", "gamma=0.9", "head.high=0"), (-10, 0)),
    ],
)
def test_an_env_without_a_preset_gets_a_range_that_fits(overrides, expected):
    head = settings("env=gym", *overrides).head
    assert (head["low"], head["high"]) == expected


@pytest.mark.parametrize(("high", "warned"), [(5, True), (100, False)])
def test_a_run_says_when_its_returns_outgrow_the_support(tmp_path, capsys, high, warned):
    head = settings("experiment=rainbow_cartpole", *TINY).head | {"high": high}
    train(tmp_path, "experiment=rainbow_cartpole", *TINY, head=head)
    assert ("Widen head.low and head.high" in "".join(capsys.readouterr())) == warned
