"""What PQN learns from, given ticks and values whose every number is known."""

import functools
from collections import Counter

import gymnasium
import numpy as np
import pytest
import torch
from harness import settings

from dqn.acting import State, Timestep
from dqn.config.building.build import build_learner
from dqn.envs import Spaces
from dqn.envs.actions import Actions
from dqn.envs.fields import fields_of
from dqn.schedules import Clock
from dqn.values import ActionValues

CPU = torch.device("cpu")
FIELDS = tuple(fields_of(gymnasium.spaces.Box(-np.inf, np.inf, (1,))))


class Feed:
    """Plays the loop's part, and keeps the batches in place of learning from them."""

    def __init__(self, ticks, envs=1, lambda_=0.5, stack=1, masked=False, rule="Online", **changes):
        base = settings("learner=pqn")
        usual = {"gamma": 0.5, "batch_size": ticks * envs, "steps_per_update": ticks * envs}
        usual["scale_values"] = False
        config = base.changed(
            **usual | changes,
            num_envs=envs,
            learner=base.learner | {"rollout_steps": ticks * envs, "lambda_": lambda_},
            target={"_target_": f"dqn.targets.{rule}"},
        )
        spaces = Spaces(FIELDS, Actions.of(gymnasium.spaces.Discrete(2)), stack, masked)
        self.learner, self.clock = build_learner(config, spaces, CPU), Clock(1000)
        self.envs, self.width, self.batches = envs, envs * config.seeds, []
        self.learner.fit = self.keep

    def keep(self, batch, target, weights):
        self.batches.append((batch.obs, batch.action, target, weights))
        return torch.zeros_like(batch.reward)

    def __call__(self, obs, reward=0, q=(0, 0), action=0, terminal=0, last=0, first=0, mask=None):
        def each(value, dtype, *shape):
            return torch.as_tensor(value, dtype=dtype).expand(self.width, *shape)

        numbers = (each(number, torch.float32) for number in (reward, not terminal))
        flags = (each(flag, torch.bool) for flag in (first, last))
        frames = (each(obs, torch.float32).unsqueeze(1),)
        step = Timestep(frames, *numbers, *flags, mask and each(mask, torch.bool, 2))
        outputs = torch.tensor(q, dtype=torch.float32).view(2, -1).expand(self.width, -1, -1)
        learner = self.learner
        values = ActionValues(learner.acting.network.head, outputs)
        learner.store(step, each(action, torch.int64), values, State(()), {})
        self.clock.ticks += 1
        for _ in range(learner.prepare(self.clock)):
            learner.update()
        self.clock.steps += self.envs
        return step

    def rows(self):
        """The input, action and target of each row that counts, in order."""
        return [
            (inputs[row].tolist(), action[row].item(), target.mean()[row].item())
            for inputs, action, target, weights in self.batches
            for row in weights.nonzero().flatten()
        ]

    def targets(self):
        return {inputs[-1]: target for inputs, _, target in self.rows()}


@pytest.mark.parametrize(
    ("terminal", "expected"), [(False, {1: 4.5, 2: 6, 4: 101}), (True, {1: 3.25, 2: 1, 4: 101})]
)
def test_a_time_limit_bootstraps_from_the_last_observation_and_a_reset_is_skipped(
    terminal, expected
):
    feed = Feed(ticks=4)
    feed(1, first=True)
    feed(2, reward=1, q=(8, 0))
    feed(3, reward=1, q=(0, 10), last=True, terminal=terminal)
    feed(4, q=(100, 100), first=True)
    assert not feed.batches
    feed(5, reward=1, q=(200, 0))
    assert feed.targets() == expected


def test_a_lost_life_ends_the_return_and_starts_the_next():
    feed = Feed(ticks=2)
    feed(1, first=True)
    feed(2, reward=1, q=(8, 8), terminal=True)
    feed(3, reward=2, q=(4, 4))
    assert feed.targets() == {1: 1, 2: 4}


@pytest.mark.parametrize(
    ("rule", "mask", "expected"),
    [
        ("Online", None, 4),
        ("Online", (True, False), 1),
        ("Sarsa", None, 1),
        ("ExpectedSarsa", None, 3.25),  # π = [1/4, 3/4]
        ("ExpectedSarsa", (True, False), 1),
    ],
)
def test_the_rule_values_the_next_state_among_legal_actions(rule, mask, expected):
    exploration = {"_target_": "dqn.exploration.EpsilonGreedy", "epsilon": 0.5}
    feed = Feed(ticks=1, rule=rule, masked=bool(mask), exploration=exploration)
    feed(1, action=1, first=True, mask=mask and (True, True))
    feed(2, q=(2, 8), action=0, mask=mask)
    assert feed.rows() == [([1], 1, expected)]


def test_expected_sarsa_is_blended_exactly_for_a_scalar_head():
    exploration = {"_target_": "dqn.exploration.EpsilonGreedy", "epsilon": 1.0}
    feed = Feed(ticks=2, rule="ExpectedSarsa", exploration=exploration)
    for obs, q in enumerate([(0, 0), (4, 12), (0, 8)]):
        feed(obs, q=q)
    assert feed.targets() == {0: 2.5, 1: 2}


def test_a_distributional_target_is_an_n_step_return_drawn_with_the_weights_of_lambda():
    head = {"_target_": "dqn.networks.QuantileHead", "quantiles": 2}
    feed = Feed(ticks=3, envs=2000, lambda_=0.75, head=head)
    for obs in range(4):
        feed(obs, reward=1, q=[(0, 8), (-1, -1)])
    ((inputs, _, target, _),) = feed.batches
    drawn = Counter(map(tuple, target.values[inputs[:, 0] == 0].tolist()))
    shares = {atoms: count / 2000 for atoms, count in drawn.items()}
    expected = {(1, 5): 0.25, (1.5, 3.5): 0.25 * 0.75, (1.75, 2.75): 0.75**2}
    assert shares == pytest.approx(expected, abs=0.04)


@pytest.mark.parametrize(("batch_size", "steps_per_update"), [(4, 2), (8, 4), (24, 12)])
def test_each_member_meets_each_of_its_transitions_once_per_epoch(batch_size, steps_per_update):
    feed = Feed(ticks=4, envs=3, seeds=2, batch_size=batch_size, steps_per_update=steps_per_update)
    show = functools.partial(torch.add, torch.arange(6))
    feed(show(0))
    orders = set()
    for start in range(0, 16, 4):  # the ring wraps round
        feed.batches.clear()
        for tick in range(start + 1, start + 5):
            feed(show(10 * tick))
        seen = torch.cat([inputs.view(2, -1) for inputs, *_ in feed.batches], 1)
        for member, epochs in enumerate(seen.view(2, 2, 12) - 10 * start):
            own = [10 * tick + 3 * member + env for tick in range(4) for env in range(3)]
            assert epochs.sort().values.tolist() == [own, own]
            orders |= {tuple(order) for order in epochs.argsort().tolist()}
    assert len(orders) == 16


def test_stacks_are_those_that_the_actor_saw():
    feed, rng = Feed(ticks=5, stack=3), np.random.default_rng(0)
    stack = torch.zeros(1, 3, 1)
    expected, first = [], True
    for obs in range(1, 42):
        last, action = not first and rng.random() < 0.25, int(rng.integers(2))
        step = feed(obs, action=action, last=last, first=first)
        (stack,) = State((stack,)).stacks(step.frames, step.first)
        if not last and obs <= 40:
            expected.append((stack.flatten().tolist(), action))
        first = last
    assert sorted(row[:2] for row in feed.rows()) == sorted(expected)


def test_rollouts_that_end_within_the_warm_up_are_not_learnt_from():
    feed = Feed(ticks=2, warmup_steps=3)
    for obs in range(5):
        feed(obs)
    assert sorted(feed.targets()) == [2, 3]
