"""An n-step return ends before an action that was not greedy."""

import pytest
import torch
from harness import TINY, loop_of, settings
from scripted import counting, number_spaces, reader_of, tick

from dqn.acting import State
from dqn.replay import Ring
from dqn.values import ActionValues


@pytest.mark.parametrize(
    ("cut", "rewards", "discounts", "successors"),
    [
        (True, [1 + 2 / 2, 2, 4 + 8 / 2 + 16 / 4], [0.25, 0.5, 0.125], [2, 2, 5]),
        (False, [1 + 2 / 2 + 4 / 4, 2 + 4 / 2 + 8 / 4, 12], [0.125] * 3, [3, 4, 5]),
    ],
)
def test_a_window_ends_where_the_agent_explored(cut, rewards, discounts, successors):
    ring = Ring(number_spaces(), 100, envs=1, lookahead=3)
    for time, reward in enumerate([0, 1, 2, 4, 8, 16]):
        action = torch.zeros(1, dtype=torch.int64)
        ring.add(tick(time, reward), action, explored=torch.tensor([time == 2]))
    batch = reader_of(ring, 0.5, cut_returns=cut).read(torch.arange(3))
    assert (batch.reward.tolist(), batch.discount.tolist()) == (rewards, discounts)
    assert batch.next_obs[0].flatten().tolist() == successors


def test_an_action_explores_if_a_legal_one_was_better():
    learner = loop_of(settings(*TINY).changed(num_envs=1), counting(5)).learner
    for q, mask in [([1, 2], None), ([2, 1], None), ([1, 1], None), ([1, 2], [[True, False]])]:
        values = ActionValues(learner.network.network.head, torch.tensor(q).float().view(1, 2, 1))
        step = tick(0)._replace(mask=mask and torch.tensor(mask))
        learner.store(step, torch.zeros(1, dtype=torch.int64), values, State(()), {})
    assert learner.ring.data["explored"][:4].tolist() == [True, False, False, False]


@pytest.mark.parametrize(("rule", "cut"), [("double", True), ("sarsa", False)])
def test_a_rule_that_values_exploration_keeps_whole_returns(rule, cut):
    assert loop_of(settings(*TINY, f"target={rule}")).learner.replay.reader.cut_returns == cut
