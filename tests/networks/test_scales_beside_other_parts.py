"""The running scales hold under every other part, a user's own included."""

import copy
import functools

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete
from harness import TINY, loop_of, settings
from torch import nn

import dqn
from dqn.acting import QFunction
from dqn.config.building.build import build_learner
from dqn.envs import GymEnv, Spaces
from dqn.envs.actions import Actions
from dqn.envs.fields import fields_of
from dqn.learners import DeepLearner
from dqn.networks import Encoder, Head, Readout, ScalarHead
from dqn.values import Atoms

OWN_ENV = (*TINY, "env=gym", "env.id=CartPole-v1")


def spaces_of(space, stack=1):
    return Spaces(tuple(fields_of(space)), Actions.of(Discrete(2)), stack)


class Trend(gymnasium.Env):
    """A price near 1,000 rises or falls by 1. Saying which it just did pays 1."""

    observation_space, action_space = Box(-np.inf, np.inf, (1,)), Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.price, self.rose, self.day = 1000.0 + self.np_random.integers(-3, 4), None, 0
        return np.float32([self.price]), {}

    def step(self, action):
        reward, self.rose = float(action == self.rose), self.np_random.integers(2)
        self.price, self.day = self.price + 2 * self.rose - 1, self.day + 1
        return np.float32([self.price]), reward, False, self.day == 10, {}


def test_a_trend_far_from_zero_is_seen_in_a_stack_of_frames():
    config = settings(*OWN_ENV, "torso.hidden=[16]").changed(
        total_steps=4000, num_envs=16, steps_per_update=16, batch_size=64, gamma=0, lr=0.01
    )
    loop = loop_of(config, GymEnv(Trend, frame_stack=2, workers=0))
    loop.run()
    before = torch.arange(997.0, 1004.0).repeat(2)
    rose = torch.arange(14) // 7
    stacks = torch.stack([before, before + 2 * rose - 1], 1).unsqueeze(2)
    q = QFunction(loop.learner.encoder, loop.learner.network.view())((stacks,))
    assert q.argmax(1).tolist() == rose.tolist()


def test_each_entry_of_a_stack_knows_its_newest_twin():
    space = Dict(a=Box(0, 1, (2,)), b=Box(0, 255, (8, 8), np.uint8), c=Discrete(3))
    assert Encoder(spaces_of(space, 2)).newest.tolist() == [2, 3, 2, 3, 7, 8, 9, 7, 8, 9]
    assert Encoder(spaces_of(space)).newest is None


@pytest.mark.parametrize("seeds", [1, 2])
def test_a_sudden_prize_moves_no_value_of_a_soft_target(seeds):
    config = settings(*OWN_ENV, "target_sync=soft", "target_sync.tau=0.5").changed(seeds=seeds)
    learner = build_learner(config, spaces_of(Box(-1, 1, (4,))), torch.device("cpu"))
    head, inputs = learner.network.network.head, torch.randn(4, 4)
    with torch.no_grad():
        head.update_scale(Atoms(torch.randn(8, 1)))
        for weight in head.parameters():
            weight.normal_()
        learner.finish_update()
        before = learner.target_network.values(inputs).q
        head.update_scale(Atoms(1000 * torch.randn(8, 1)))
        learner.finish_update()
        torch.testing.assert_close(
            learner.target_network.values(inputs).q, before, atol=0.01, rtol=0
        )


def test_a_spread_that_fades_to_nothing_blows_no_weight_up():
    head = ScalarHead(3, functools.partial(Readout, num_actions=2), scale_values=True)
    head.scale.unit.fill_(1e-19)  # The square of any less is 0.
    before = copy.deepcopy(head.readout.state_dict())
    with torch.no_grad():
        head.update_scale(Atoms(torch.zeros(4, 1)))
    torch.testing.assert_close(head.readout.state_dict(), before)


class Chance(Head):
    """Its outputs are logits, so no change of the last layer could make up for a scale."""

    def atoms(self, outputs):
        return Atoms(outputs.sigmoid())

    def loss(self, outputs, target):
        return (self.expected(outputs) - target.mean()).square()


class Stretched(Chance):
    def __init__(self, features, readout):
        super().__init__(features, readout)
        self.scale = nn.Buffer(torch.tensor(100.0))

    def atoms(self, outputs):
        return Atoms(self.scale * outputs)


@pytest.mark.parametrize("head", ["Chance", "Stretched"])
def test_a_head_that_asks_for_no_scale_works_in_the_users_units(head):
    loop = loop_of(settings(*OWN_ENV).changed(head={"_target_": f"{__name__}.{head}"}))
    loop.run()
    values = loop.learner.acting.values(torch.randn(3, 4))
    assert loop.learner.updates > 10
    assert torch.equal(values.q, values.head.expected(values.outputs))


class ByHand(DeepLearner):
    def learn(self, batch, weights):
        error = self.network.values(batch.obs).atoms_of(batch.action).mean() - batch.reward
        self.optimizer.zero_grad()
        error.square().mean().backward()
        self.optimizer.step()
        return error.detach().abs()


def test_a_learner_that_would_leave_every_value_at_zero_is_stopped():
    config = settings(*OWN_ENV).changed(learner={"_target_": f"{__name__}.ByHand"})
    with pytest.raises(dqn.UserError, match=r"ByHand made an update without `self\.fit`"):
        loop_of(config).run()
    loop = loop_of(config.changed(scale_values=False))
    loop.run()
    assert loop.learner.updates > 10
