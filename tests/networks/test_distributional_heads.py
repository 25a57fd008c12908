import functools
import math

import pytest
import torch
from torch.testing import assert_close

from dqn.exploration.noisy import NoisyLinear
from dqn.networks import CategoricalHead, ImplicitHead, QuantileHead, Readout
from dqn.networks.heads.categorical import project
from dqn.networks.heads.quantile import quantile_loss
from dqn.values import Atoms

T = torch.tensor


def readout(**options):
    return functools.partial(Readout, **{"num_actions": 3} | options)


def random_atoms(rows, count, spread):
    return Atoms(torch.randn(rows, count) * spread, torch.randn(rows, count).softmax(-1))


@pytest.mark.parametrize(
    ("reward", "discount", "expected"),
    [
        (0.0, 0.0, [0, 1, 0]),  # exactly on an atom
        (1.0, 0.0, [0, 0, 1]),
        (-1.0, 0.0, [1, 0, 0]),
        (5.0, 0.0, [0, 0, 1]),  # beyond the support
        (-5.0, 0.0, [1, 0, 0]),
        (0.0, 1.0, [0.2, 0.3, 0.5]),
        # The atoms move to −0.25, 0.25 and 0.75.
        (0.25, 0.5, [0.05, 0.15 + 0.225 + 0.125, 0.075 + 0.375]),
    ],
)
def test_projection_by_hand(reward, discount, expected):
    target = Atoms(T([[-1.0, 0, 1]]), T([[0.2, 0.3, 0.5]])).backed_up(T([reward]), T([discount]))
    assert_close(project(target, -1, 1, 3), T([expected], dtype=torch.float32))


@pytest.mark.parametrize("count", [2, 7, 51])
def test_projection_equals_the_papers_equation_and_keeps_the_mean(count):
    target, support = random_atoms(16, 9, spread=4), torch.linspace(-3, 5, count)
    gap, clipped = 8 / (count - 1), target.values.clamp(-3, 5)
    naive = torch.stack(
        [((1 - (clipped - z).abs() / gap).clamp(min=0) * target.weights).sum(1) for z in support], 1
    )
    projected = project(target, -3, 5, count)
    assert_close(projected, naive)
    assert_close(projected.sum(1), torch.ones(16))
    assert_close(projected @ support, (clipped * target.weights).sum(1))


def test_a_diverged_target_is_no_index_error():
    assert project(Atoms(T([[math.nan]])), -1, 1, 3).isnan().any()


def test_cross_entropy_by_hand_and_finite_for_extreme_logits():
    head = CategoricalHead(4, readout(), low=0, high=1, atoms=2)
    logits = T([[0, math.log(3)], [1000, -1000]], requires_grad=True)
    loss = head.loss(logits, Atoms(T([[0.5], [1.0]])))
    assert_close(loss, T([(math.log(4) + math.log(4 / 3)) / 2, 2000]))
    loss.sum().backward()
    assert_close(logits.grad, T([[-0.25, 0.25], [1, -1]]))
    assert_close(head.expected(logits), T([0.75, 0]))
    assert_close(head.priority(loss, torch.zeros(2)), T([loss[0].item(), 100]))


def warning_about(weights, reward, low, high):
    head = CategoricalHead(4, readout(), low=low, high=high)
    target = Atoms(head.support[None], weights[None]).backed_up(T([reward]), T([0.99]))
    return head.warning({name: row.item() for name, row in head.diagnostics(target).items()})


def test_a_support_that_returns_outgrow_is_noticed_though_the_mean_stays_inside():
    top, even = torch.eye(51)[-1], torch.full((51,), 1 / 51)
    # A reward of 1 for ever is worth 100.
    assert "Widen head.low and head.high" in warning_about(top, 1.0, 0, 95)
    assert "Widen" in warning_about(top.flip(0), -1.0, -95, 0)
    assert "20%" in warning_about(0.2 * top + 0.8 * even, 1.0, 0, 30)
    assert "Widen" in warning_about(even, 50.0, -10, 10)
    assert warning_about(top, 1.0, 0, 100) is None
    assert warning_about(even, 3.0, -10, 10) is None  # an untrained head


@pytest.mark.parametrize(
    ("kappa", "expected"),
    [
        # From θ = 0 at τ = ¼ the errors are 0.5 and 3; from θ = 1 at τ = ¾, −0.5 and 2.
        (0, (0.25 * 0.5 + 0.25 * 3 + 0.25 * 0.5 + 0.75 * 2) / 2),
        (1, (0.25 * 0.125 + 0.25 * 2.5 + 0.25 * 0.125 + 0.75 * 1.5) / 2),
        (2, (0.25 * 0.0625 + 0.25 * 2 + 0.25 * 0.0625 + 0.75 * 1) / 2),
    ],
)
def test_quantile_losses_by_hand(kappa, expected):
    target = Atoms(T([[0.5, 3.0]]))
    fixed = QuantileHead(4, readout(), quantiles=2, kappa=kappa)
    implicit = ImplicitHead(4, readout(), samples=2, kappa=kappa)
    assert_close(fixed.loss(T([[0.0, 1]]), target), T([expected]))
    assert_close(implicit.loss(T([[1.0, 0, 0.75, 0.25]]), target), T([expected]))
    assert_close(implicit.expected(T([[1.0, 0, 0.9, 0.8]])), T([0.5]))


@pytest.mark.parametrize("kappa", [0, 0.7])
def test_quantile_loss_and_its_gradient_equal_a_loop(kappa):
    quantiles, taus = torch.randn(3, 4, requires_grad=True), torch.rand(3, 4)
    target = random_atoms(3, 5, spread=1)

    def term(row, i, j):
        u = target.values[row, j] - quantiles[row, i]
        distance = u**2 / (2 * kappa) if abs(u) < kappa else abs(u) - kappa / 2
        return target.weights[row, j] * abs(taus[row, i] - float(u < 0)) * distance

    naive = torch.stack([sum(term(r, i, j) for i in range(4) for j in range(5)) for r in range(3)])
    loss = quantile_loss(quantiles, taus, target, kappa)
    assert_close(loss, naive)
    assert_close(*(torch.autograd.grad(each.sum(), quantiles) for each in (loss, naive)))


@pytest.mark.parametrize("hidden", [0, 6])
@pytest.mark.parametrize("dueling", ["none", "mean", "max"])
def test_implicit_quantiles_equal_one_tau_at_a_time(dueling, hidden):
    head = ImplicitHead(4, readout(dueling=dueling, hidden=hidden), samples=5, cosines=7)
    features = torch.randn(8, 4) * 5
    for state, outputs in zip(features, head(features), strict=True):
        columns = []
        for tau in outputs[0, 5:]:
            gated = state * head.embedding(torch.cos(math.pi * torch.arange(7) * tau)).relu()
            columns.append(torch.cat([stream(gated) for stream in head.readout.streams]))
        naive = torch.stack(columns, 1)
        if dueling != "none":
            value, advantage = naive[0], naive[1:]
            # One greedy action for the state, rather than one for each τ.
            best = advantage[advantage.mean(1).argmax()]
            naive = value + advantage - (advantage.mean(0) if dueling == "mean" else best)
        assert_close(outputs[:, :5], naive)


def test_taus_are_fresh_for_each_state_and_even_without_noise():
    head, features = ImplicitHead(4, readout(), samples=2), torch.ones(50, 4)
    taus = torch.cat([head(features)[:, 0, 2:] for _ in range(2)])
    assert len(taus.unique()) == 200
    head.noisy = False
    assert_close(head(features)[..., 2:], T([0.25, 0.75]).expand(50, 3, 2))


def test_the_quantiles_of_a_state_share_their_weight_noise():
    head = ImplicitHead(4, readout(linear=NoisyLinear, hidden=16), samples=5)
    head.embedding.weight.data.zero_()  # so that τ makes no difference
    head.embedding.bias.data.fill_(1)
    quantiles = head.atoms(head(torch.ones(2, 4))).values
    assert_close(quantiles, quantiles[..., :1].expand(2, 3, 5))
    assert (quantiles[0] != quantiles[1]).all()
