"""Muon against the singular value decomposition, and against torch's Adam."""

import pytest
import torch
from harness import TINY, loop_of, settings

from dqn.optimizers import Muon
from dqn.optimizers.muon import orthogonalized


def by_svd(matrix, iterations):
    left, values, right = torch.linalg.svd(matrix / matrix.norm(), full_matrices=False)
    for _ in range(iterations):
        values = 3.4445 * values - 4.775 * values**3 + 2.0315 * values**5
    return left @ torch.diag(values) @ right


@pytest.mark.parametrize("shape", [(1, 5, 9), (3, 9, 5), (2, 6, 6), (1, 1, 4)])
def test_only_the_singular_values_change(shape):
    matrices = torch.randn(shape, dtype=torch.float64)
    expected = torch.stack([by_svd(matrix, 5) for matrix in matrices])
    torch.testing.assert_close(orthogonalized(matrices, 5), expected)
    assert (torch.linalg.svdvals(expected) - 1).abs().max() < 0.35


def test_a_gradient_of_zero_moves_nothing():
    assert not orthogonalized(torch.zeros(2, 3, 4), 3).any()


def test_bfloat16_keeps_the_direction():
    matrix = torch.randn(1, 128, 128)
    rough, exact = orthogonalized(matrix, 3, bfloat16=True), orthogonalized(matrix, 3)
    assert 0.999 < torch.cosine_similarity(rough.flatten(), exact.flatten(), 0) < 1


@pytest.mark.parametrize("shape", [(4, 9), (4, 1, 3, 3)])
def test_two_steps_follow_nesterovs_momentum(shape):
    weight, (first, second) = torch.zeros(shape, requires_grad=True), torch.randn(2, *shape)
    optimizer = Muon([weight], lr=0.1, momentum=0.5, iterations=3, size=2)
    for gradient in (first, second):
        weight.grad = gradient.clone()
        optimizer.step()
    # The averages are g₁/2 and g₁/4 + g₂/2, and each step looks half-way from the gradient to them.
    aheads = first * 3 / 4, first / 8 + second * 3 / 4
    expected = -0.1 * 2 * 3 * sum(by_svd(ahead.view(4, 9), 3) for ahead in aheads)
    torch.testing.assert_close(weight.detach(), expected.view(shape), atol=1e-4, rtol=0)


@pytest.mark.parametrize("orthogonal", [True, False])
def test_biases_and_last_layers_take_adams_steps(orthogonal):
    shapes = (5,), (2, 5), (5, 5)
    ours, adams = ([torch.zeros(x, requires_grad=True) for x in shapes] for _ in range(2))
    muon = Muon(ours, lr=0.1, eps=1e-5, last_layers=ours[1:2], orthogonal=orthogonal)
    adam = torch.optim.Adam(adams, lr=0.1, eps=1e-5, fused=True)
    for _ in range(3):
        for one, other in zip(ours, adams, strict=True):
            one.grad = other.grad = torch.randn_like(one)
        muon.step()
        adam.step()
    assert list(map(torch.equal, ours, adams)) == [True, True, not orthogonal]


@pytest.mark.parametrize("orthogonal", [True, False])
def test_only_hidden_matrices_decay(orthogonal):
    weights = [torch.ones(shape, requires_grad=True) for shape in ((5,), (2, 5), (5, 5))]
    for weight in weights:
        weight.grad = torch.zeros_like(weight)
    Muon(weights, lr=0.5, weight_decay=0.5, orthogonal=orthogonal, last_layers=weights[1:2]).step()
    assert [weight.unique().item() for weight in weights] == [1, 1, 0.75]


def test_each_seed_steps_as_it_would_alone():
    gradients = [
        torch.randn(3, 6, 4) * torch.tensor([1, 1e3, 1e-3]).view(3, 1, 1),
        torch.randn(3, 6),
    ]

    def stepped(gradients, seeds):
        weights = [torch.zeros_like(each, requires_grad=True) for each in gradients]
        for weight, gradient in zip(weights, gradients, strict=True):
            weight.grad = gradient.clone()
        Muon(weights, lr=0.1, seeds=seeds).step()
        return weights

    together = stepped(gradients, 3)
    for seed in range(3):
        alone = stepped([each[seed] for each in gradients], 1)
        torch.testing.assert_close([each[seed] for each in together], alone, atol=1e-5, rtol=0)


@pytest.mark.parametrize("seeds", [1, 2])
def test_the_default_gives_muon_only_the_hidden_matrices(seeds):
    config = settings("env=gym", "env.id=CartPole-v1", *TINY).changed(seeds=seeds)
    loop = loop_of(config)
    loop.run()
    state = loop.learner.optimizer.inner.state
    shapes = [weight.shape[-2:] for weight, own in state.items() if "exp_avg_sq" not in own]
    assert shapes == [(128, 4), (128, 128)]


@pytest.mark.parametrize(("choice", "orthogonal"), [("auto", False), ("muon", True)])
def test_factored_actions_get_adams_steps_unless_muon_is_asked_for(choice, orthogonal):
    config = settings("env=gym", "env.id=Pendulum-v1", f"optimizer={choice}")
    assert config.suited(factored=True).optimizer["orthogonal"] is orthogonal
    assert config.suited(factored=False).optimizer["orthogonal"] is True
