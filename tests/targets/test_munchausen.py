import functools
import math

import gymnasium
import numpy as np
import pytest
import torch
from torch.testing import assert_close

import dqn
from dqn.api.policies.exported import ExportedAgent
from dqn.common.errors import UserError
from dqn.networks import CategoricalHead, ImplicitHead, QuantileHead, Readout, ScalarHead
from dqn.replay import Batch
from dqn.targets import Estimates, Munchausen, Network
from dqn.values import ActionValues

T = torch.tensor
READOUT = functools.partial(Readout, num_actions=3)
HEADS = {
    "scalar": (ScalarHead(1, READOUT), 1),
    "categorical": (CategoricalHead(1, READOUT, low=-2, high=4, atoms=5), 5),
    "quantile": (QuantileHead(1, READOUT, quantiles=2), 2),
    "implicit": (ImplicitHead(1, READOUT, samples=3), 6),
}


def target_of(rule, head, now, then, action, reward, discount, mask=None, next_mask=None):
    """The observations are the target network's outputs. The online network must not be asked."""
    batch = Batch(now, action, reward, discount, then, None, mask, next_mask)
    return rule(batch, Estimates(None, functools.partial(ActionValues, HEADS[head][0]), None))


def test_scalar_target_by_hand():
    # With τ = ½, π is [¼, ¾] in both states, and the soft value of the next is 2 + ½ log 4.
    now = T([0, math.log(3) / 2]).expand(3, 2).unsqueeze(-1)
    rule = Munchausen(tau=0.5, alpha=0.9, floor=-0.5)
    y = target_of(rule, "scalar", now, now + 2, T([1, 0, 1]), T([1.0, 1, 1]), T([0.5, 0.5, 0]))
    bonus, soft = 0.9 * 0.5 * math.log(0.75), 2 + math.log(2)
    assert_close(y.mean(), T([1 + bonus + soft / 2, 1 - 0.9 * 0.5 + soft / 2, 1 + bonus]))


def test_quantiles_are_averaged_one_by_one_rather_than_mixed():
    values = T([[[0.0, 4], [1, 3]]])  # equal means, so π is [½, ½]
    rule = Munchausen(tau=1, alpha=0.5)
    y = target_of(rule, "quantile", values, values, T([0]), T([1.0]), T([1.0]))
    assert y.weights is None
    assert_close(y.values, T([[0.5, 3.5]]) + 1 - 0.5 * math.log(2) + math.log(2))


@pytest.mark.parametrize("name", HEADS)
def test_every_head_gets_the_naive_target_over_the_legal_actions(name):
    head, width = HEADS[name]
    now, then = torch.randn(2, 20, 3, width)
    action, reward, discount = torch.randint(3, (20,)), torch.randn(20), torch.rand(20)
    mask, next_mask = (torch.rand(2, 20, 3) < 0.5) | torch.eye(3, dtype=torch.bool)[action]

    def policy(q, legal):
        odds = {a: math.exp(q[a] / 0.3) for a in range(3) if legal[a]}
        return {a: odd / sum(odds.values()) for a, odd in odds.items()}

    naive = []
    for i, (q, next_q) in enumerate(zip(head.expected(now), head.expected(then), strict=True)):
        bonus = 0.9 * max(0.3 * math.log(policy(q, mask[i])[int(action[i])]), -1)
        soft = sum(
            p * (next_q[a] - 0.3 * math.log(p)) for a, p in policy(next_q, next_mask[i]).items()
        )
        naive.append(reward[i] + bonus + discount[i] * soft)
    y = target_of(Munchausen(tau=0.3), name, now, then, action, reward, discount, mask, next_mask)
    assert_close(y.mean(), torch.stack(naive))
    assert_close(y.probabilities().sum(1), torch.ones(20))


@pytest.mark.parametrize("name", HEADS)
def test_without_bonus_and_temperature_it_is_the_plain_target(name):
    head, width = HEADS[name]
    now, then, outputs = torch.randn(3, 20, 3, width)
    rest = torch.randint(3, (20,)), torch.randn(20), torch.rand(20)
    cold, plain = (
        head.loss(outputs[:, 0].sigmoid(), target_of(rule, name, now, then, *rest))
        for rule in (Munchausen(tau=1e-8, alpha=0), Network())
    )
    assert_close(cold, plain)


def test_taking_the_bonus_out_gives_the_reward_and_what_follows():
    rule, unit = Munchausen(tau=0.5, alpha=0.9, floor=-1.0), T(2.0)
    # With τ · unit = 1, the legal actions have π = 3/4, 1/4 and, below the floor, nearly 0.
    q, mask = T([[math.log(3), 0.0, -50.0, 9.0]]), T([[True, True, True, False]])
    bonus = 0.9 * T([[math.log(3 / 4), math.log(1 / 4), -2.0, 0.0]])
    assert_close(rule.returns(q, mask, unit), q - bonus)


class Stall(gymnasium.Env):
    """One choice, which pays 10, 8 or 3. A fourth is never legal."""

    observation_space, action_space = gymnasium.spaces.Discrete(1), gymnasium.spaces.Discrete(4)

    def reset(self, *, seed=None, options=None):
        return 0, {}

    def step(self, action):
        return 0, [10.0, 8.0, 3.0][action], True, False, {}

    def action_masks(self):
        return np.array([True, True, True, False])


@pytest.mark.slow
def test_a_policy_and_its_exported_model_give_returns(tmp_path):
    overrides = ["target=munchausen", "torso.hidden=[16]", "eval.every=0", "lr=0.01", "num_envs=8"]
    policy = dqn.train(Stall, total_steps=1500, run_dir=tmp_path, overrides=overrides).policy
    mask = Stall().action_masks()
    q = policy.q_values(0, mask)
    assert q[:3] == pytest.approx([10, 8, 3], abs=0.3)
    with pytest.raises(UserError, match="mask"):
        policy.q_values(0)
    exported, _ = ExportedAgent(policy)(T([0]), torch.from_numpy(mask)[None])
    assert_close(exported[0], torch.from_numpy(q))
