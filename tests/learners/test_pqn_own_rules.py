"""PQN under a rule that makes more of its target than a value of the next state."""

import pytest
import torch
from harness import TINY, loop_of, settings

from dqn.targets import Online


class Generous(Online):
    def __call__(self, batch, estimates):
        return super().__call__(batch._replace(reward=batch.reward + 2), estimates)


class GenerousInPlace(Online):
    def __call__(self, batch, estimates):
        batch.reward.add_(2)
        return super().__call__(batch, estimates)


def first_targets(rule):
    """Before the first update every value is 0, so these are sums of CartPole's rewards of 1."""
    config = settings("learner=pqn", *TINY, "learner.rollout_steps=16")
    loop, targets = loop_of(config.changed(target={"_target_": rule}, warmup_steps=0)), []
    fit = loop.learner.fit

    def watched(batch, target, weights):
        targets.append(target.mean())
        return fit(batch, target, weights)

    loop.learner.fit = watched
    while not targets:
        loop.tick()
    return targets[0]


@pytest.mark.parametrize("rule", ["Generous", "GenerousInPlace"])
def test_a_rule_that_triples_the_rewards_triples_the_returns(rule):
    plain = first_targets("dqn.targets.Online")
    assert plain.max() > 2
    torch.testing.assert_close(first_targets(f"{__name__}.{rule}"), 3 * plain)


class Watchful(Online):
    def __call__(self, batch, estimates):
        self.seen = estimates.online(batch.obs).q
        return super().__call__(batch, estimates)


def test_a_rule_sees_the_present_values_of_every_row():
    config = settings("learner=pqn", *TINY, "learner.rollout_steps=16")
    loop = loop_of(config.changed(target={"_target_": f"{__name__}.Watchful"}, warmup_steps=0))
    learner = loop.learner
    while not learner.updates:
        loop.tick()
    learner.fit = lambda batch, target, weights: torch.zeros_like(batch.reward)
    while learner.updates == learner.rollouts.updates:
        loop.tick()
    rows = learner.ring.around(learner.rollouts.completed(loop.clock), 0, learner.rollouts.ticks)
    second_rollout = learner.encoder(learner.ring.stacks(rows.flatten()))
    torch.testing.assert_close(learner.rule.seen, learner.acting.values(second_rollout).q)
