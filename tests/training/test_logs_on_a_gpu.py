"""Learning from logged data on a GPU, and estimating from it."""

import pytest
from harness import TINY, train

import dqn

pytestmark = pytest.mark.gpu
BRIEF = ("total_steps=1000", "steps_per_update=32", "eval.every=0", "eval.final_episodes=2")


@pytest.fixture
def log(tmp_path):
    train(tmp_path / "logger", *TINY)
    dqn.record(tmp_path / "logger", tmp_path / "log.csv", 30, epsilon=1)
    return tmp_path / "log.csv"


@pytest.mark.parametrize(
    "overrides",
    [
        "experiment=offline",
        "experiment=offline offline=bcq head=quantile replay=prioritized seeds=2",
        "experiment=demonstrations demonstrations.pretrain_steps=500 warmup_steps=50",
    ],
)
def test_an_agent_learns_from_a_log_in_graphs(tmp_path, capsys, log, overrides):
    on_cartpole = (f"data.source={log}", "env=gym", "env.id=CartPole-v1", *BRIEF)
    summary = train(tmp_path / "run", *overrides.split(), *on_cartpole, device="cuda")
    assert summary["updates"] > 8
    assert "without a graph" not in capsys.readouterr().out


def test_an_estimate_with_no_discount_is_the_first_reward(tmp_path, log):
    policy = dqn.load(tmp_path / "logger", device="cuda")
    estimate = dqn.estimate(policy, log, gamma=0, updates=200)
    assert estimate.start_value == pytest.approx(1, abs=0.05)
