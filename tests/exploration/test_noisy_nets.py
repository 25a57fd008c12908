import math

import pytest
import torch
from harness import TINY, loop_of, settings
from torch.testing import assert_close

from dqn.common.errors import UserError
from dqn.exploration.noisy import Noisy, NoisyLinear


def test_the_layer_equals_explicit_noisy_weights_for_each_row():
    layer, inputs = NoisyLinear(3, 2, sigma=0.4), torch.randn(4, 3)
    assert_close(layer.weight_sigma.data, torch.full((2, 3), 0.4 / math.sqrt(3)))
    layer.weight_sigma.data.normal_()
    layer.bias_sigma.data.normal_()
    torch.manual_seed(1)
    outputs = layer(inputs)
    torch.manual_seed(1)
    for x, y, normal in zip(inputs, outputs, torch.randn(4, 5), strict=True):
        noise_in, noise_out = (normal.sign() * normal.abs().sqrt()).split([3, 2])
        weight = layer.weight + layer.weight_sigma * noise_out.outer(noise_in)
        assert_close(y, weight @ x + layer.bias + layer.bias_sigma * noise_out)


def test_actions_are_greedy_and_legal_unless_epsilon_is_given():
    q, mask = torch.tensor([[9.0, 1, 2]]), torch.tensor([[False, True, True]])
    assert Noisy().probabilities(q, mask).tolist() == [[0, 0, 1]]
    assert Noisy(epsilon=0.5).probabilities(q, mask).tolist() == [[0, 0.25, 0.75]]


@pytest.mark.parametrize("seeds", [1, 2])
def test_noise_differs_between_networks_calls_envs_and_seeds_but_not_in_evaluation(seeds):
    learner = loop_of(settings("experiment=rainbow_cartpole", *TINY).changed(seeds=seeds)).learner
    state = torch.ones(4, 4)
    networks = (learner.network, learner.acting, learner.target_network)
    draws = torch.cat([network(state) for network in networks for _ in range(2)])
    assert len(draws.flatten(1).unique(dim=0)) == 6 * 4
    calm = learner.network.view(noisy=False)
    assert torch.equal(calm(state), calm(state))


def test_the_noise_is_learnt():
    loop = loop_of(settings("experiment=rainbow_cartpole", *TINY))
    sigmas = [w for name, w in loop.learner.network.named_parameters() if "sigma" in name]
    before = [sigma.clone() for sigma in sigmas]
    loop.run()
    assert sigmas
    assert not any(map(torch.equal, sigmas, before))


def test_a_table_refuses_noise_rather_than_never_exploring():
    with pytest.raises(UserError, match="noisy cannot go with learner=tabular"):
        loop_of(settings("learner=tabular", "env=frozen_lake", "exploration=noisy"))
