import functools
import math
from unittest import mock

import pytest
import torch
from harness import TINY, loop_of, settings
from torch import nn

from dqn.common.errors import UserError
from dqn.exploration import Boltzmann, EpsilonGreedy, Persistent
from dqn.learners.deep import weighted_loss
from dqn.networks import Population, Readout, ScalarHead
from dqn.networks.heads.readout import combine
from dqn.networks.torsos.standardize import Standardize
from dqn.optimizers import CentredRMSprop
from dqn.optimizers.scheduled import clip_gradients
from dqn.replay import Batch
from dqn.schedules import Clock, Linear, Scheduled
from dqn.target_sync import TargetFollower
from dqn.targets import Double, Estimates, ExpectedSarsa, Network, Sarsa
from dqn.values import ActionValues, Atoms


def scalar_head(**options):
    return ScalarHead(1, functools.partial(Readout, num_actions=3), **options)


@pytest.mark.parametrize(
    ("rule", "mask", "bootstrap"),
    [
        (Network(), None, 30),
        (Double(), None, 20),
        (Sarsa(), None, 1),
        (ExpectedSarsa(), None, 0.1 * 1 + 0.8 * 5 + 0.1 * 3),
        (Network(), [True, True, False], 20),
        (Double(), [True, False, True], 30),
        (ExpectedSarsa(), [True, False, True], 0.15 * 1 + 0.85 * 3),
    ],
)
def test_target_rules(rule, mask, bootstrap):
    def values(*q):
        return lambda obs: ActionValues(scalar_head(), torch.tensor(q).view(1, 3, 1))

    estimates = Estimates(values(1.0, 5.0, 3.0), values(10.0, 20.0, 30.0), EpsilonGreedy(0.3))
    reward, discount, taken = torch.tensor([2.0]), torch.tensor([0.5]), torch.tensor([0])
    batch = Batch(None, None, reward, discount, None, taken, None, mask and torch.tensor([mask]))
    assert rule(batch, estimates).mean().item() == pytest.approx(2 + 0.5 * bootstrap)


@pytest.mark.parametrize(
    ("dueling", "expected"), [("mean", [[-1, 1], [-10, 10]]), ("max", [[-2, 0], [-20, 0]])]
)
def test_dueling_centres_each_state_on_its_own(dueling, expected):
    advantage = torch.tensor([[1.0, 3.0], [10.0, 30.0]]).unsqueeze(-1)
    for value in (0.0, 7.0):
        q = combine(torch.full((2, 1, 1), value), advantage, dueling, scalar_head().expected)
        assert (q.squeeze(-1) - value).tolist() == expected


@pytest.mark.parametrize(("loss", "expected"), [("huber", [0.125, 2.5]), ("squared", [0.125, 4.5])])
def test_losses(loss, expected):
    target = Atoms(torch.tensor([[1.0], [1.0]]))
    assert scalar_head(loss=loss).loss(torch.tensor([[1.5], [-2.0]]), target).tolist() == expected


def test_importance_weights_scale_each_loss():
    assert weighted_loss(torch.tensor([1.0, 3.0]), torch.tensor([1.0, 0.5])).item() == 1.25


def test_clipping_scales_the_whole_gradient_of_each_member():
    gradients = [torch.tensor([[3.0], [0.3]]), torch.tensor([[4.0], [0.4]])]
    assert clip_gradients(gradients, 1.0, members=2).tolist() == pytest.approx([5, 0.5])
    assert torch.cat(gradients, 1).flatten().tolist() == pytest.approx([0.6, 0.8, 0.3, 0.4])
    gradients = [torch.tensor([3.0]), torch.tensor([4.0])]
    clip_gradients(gradients, 1.0, members=1)
    assert torch.cat(gradients).tolist() == pytest.approx([0.6, 0.8])


def test_one_update_is_a_hand_written_step_of_double_q_learning():
    overrides = ("torso=linear", "dueling=none", "optimizer=sgd", "head.loss=squared")
    config = settings(*TINY, *overrides, "replay=prioritized", "lr_schedule=1", "lr=0.01")
    loop = loop_of(config.changed(max_grad_norm=None, scale_inputs=False, scale_values=False))
    loop.run()
    learner = loop.learner
    weight, bias = (part.detach().clone() for part in learner.network.parameters())
    old_weight, old_bias = learner.target_network.parameters()
    torch.manual_seed(1)
    (rows,), importance, batch = learner.replay.draw()
    states, successors = learner.encoder(batch.obs), learner.encoder(batch.next_obs)
    expected, errors = weight.clone(), []
    for i, (state, action, after) in enumerate(zip(states, batch.action, successors, strict=True)):
        best = (weight @ after + bias).argmax()
        y = batch.reward[i] + batch.discount[i] * (old_weight @ after + old_bias)[best]
        errors.append((weight @ state + bias)[action] - y)
        expected[action] -= 0.01 * importance[i] * errors[-1] * state / len(rows)
    torch.manual_seed(1)
    learner.update()
    assert torch.allclose(next(learner.network.parameters()), expected, atol=1e-6)
    masses = learner.replay.sampler.tree.leaves[0, rows] / learner.replay.sampler.unit
    assert torch.allclose(masses, torch.stack(errors).abs() ** 0.6, atol=1e-4)


@pytest.mark.parametrize("envs", [1, 8])
def test_the_target_period_counts_agent_steps(envs):
    config = settings(*TINY, "target_sync.period=101")
    loop = loop_of(config.changed(num_envs=envs, n_step=1, steps_per_update=10, total_steps=1010))
    rates = []
    loop.learner._follower._move = rates.append
    loop._update = lambda: None
    loop.run()
    assert abs(sum(rates) - 10) <= 1
    assert abs(loop.learner.updates - 96) <= 6


def test_the_target_network_follows_buffers_too():
    online, target = (nn.Sequential(nn.Linear(2, 2), nn.BatchNorm1d(2)) for _ in range(2))
    online(torch.randn(5, 2))
    before = target[1].running_var.clone()
    online.head = target.head = mock.Mock()
    follower = TargetFollower(Population([target]), Population([online]), None)
    follower._move(0.25)
    assert torch.allclose(target[1].running_var, 0.75 * before + 0.25 * online[1].running_var)
    follower._move(1)
    torch.testing.assert_close(target.state_dict(), online.state_dict(), rtol=0, atol=0)


def test_the_online_rule_has_no_second_network():
    learner = loop_of(settings(*TINY, "target=online")).learner
    assert next(learner.target_network.parameters()) is next(learner.network.parameters())


def test_each_env_has_its_own_coin():
    exploration, q = EpsilonGreedy(0.5), torch.tensor([[1.0, 0.0]]).repeat(8, 1)
    strayed = torch.stack([exploration.choose(q, None) for _ in range(3000)]).float()
    assert torch.allclose(strayed.mean(0), torch.tensor(0.25), atol=0.03)
    assert torch.allclose(strayed.T.corrcoef(), torch.eye(8), atol=0.07)


def test_persistent_exploration_holds_legal_actions_for_the_share_epsilon_of_steps():
    exploration, q = Persistent(200, 0.3, longest=9), torch.tensor([[1.0, 0, 0]]).repeat(200, 1)
    actions = torch.stack([exploration.choose(q, q >= 0) for _ in range(300)])
    shares = torch.bincount(actions.flatten()) / actions.numel()
    assert shares.tolist() == pytest.approx(
        exploration.on_average().probabilities(q, None)[0].tolist(), abs=0.015
    )
    # A hold of 5 steps on average goes on after 4 of them.
    assert (actions[1:] == 2)[actions[:-1] == 2].float().mean() == pytest.approx(0.8, abs=0.03)
    assert 2 not in exploration.choose(q, torch.tensor([[True, True, False]]).repeat(200, 1))


def test_standardizing_removes_the_background_and_learns_only_in_training():
    layer, background = Standardize((2, 3, 3)), torch.rand(2, 3, 3)
    for _ in range(200):
        images = layer(background + 0.2 * torch.randn(16, 2, 3, 3))
    assert (images.mean().item(), images.std().item()) == pytest.approx((0, 1), abs=0.15)
    layer.eval()(torch.full((16, 2, 3, 3), 1e6))
    assert layer(background[None]).abs().max() < 0.1


def test_boltzmann_draws_from_the_softmax_of_the_legal_actions():
    q = torch.tensor([[0.0, 2 * math.log(3), 100.0]]).repeat(10_000, 1)
    actions = Boltzmann(2.0).choose(q, q < 100)
    assert (torch.bincount(actions) / 10_000).tolist() == pytest.approx([0.25, 0.75], abs=0.015)


def test_a_schedule_holds_moves_and_stays():
    line = Linear(1.0, 0.2, over="40%", after=100)
    values = [line(Clock(1000, steps)) for steps in (0, 100, 300, 500, 1000)]
    assert values == pytest.approx([1, 1, 0.6, 0.2, 0.2])
    with pytest.raises(UserError, match=r"epsilon=1\.5 is impossible"):
        Scheduled("epsilon", {"start": 1.5, "end": 0}, high=1)


def test_the_published_rmsprop_adds_eps_inside_the_root():
    weight = nn.Parameter(torch.zeros(1))
    weight.grad = torch.tensor([2.0])
    CentredRMSprop([weight], lr=0.1, decay=0.5, eps=3).step()
    assert weight.item() == pytest.approx(-0.1 * 2 / math.sqrt(2 - 1 + 3))
