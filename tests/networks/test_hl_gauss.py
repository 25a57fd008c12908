import functools
import itertools

import numpy as np
import pytest
import torch
from scipy.special import log_softmax
from scipy.stats import norm

from dqn.common.errors import UserError
from dqn.networks import HLGaussHead, Readout
from dqn.values import Atoms

READOUT = functools.partial(Readout, num_actions=2)


def test_the_loss_is_the_cross_entropy_with_a_gaussians_mass_in_each_bin():
    # Five bins of width 2 cover the range, and three more lie on each side.
    head, edges = HLGaussHead(3, READOUT, low=-4, high=6, bins=11), range(-10, 13, 2)
    logits = np.random.default_rng(0).normal(size=(4, 11))
    values = torch.tensor([[-4, -4], [0, 1.5], [5, 7], [40, 60]])
    losses = head.loss(torch.tensor(logits).float(), Atoms(values))
    for row, mean, loss in zip(logits, (-4, 0.75, 6, 6), losses, strict=True):
        gaussian = norm(mean, 1.5)
        mass = np.array([gaussian.cdf(b) - gaussian.cdf(a) for a, b in itertools.pairwise(edges)])
        assert float(loss) == pytest.approx(-mass @ log_softmax(row) / mass.sum(), rel=1e-5)
    q = head.expected(torch.tensor(logits).float())
    np.testing.assert_allclose(q, np.exp(log_softmax(logits, 1)) @ range(-9, 12, 2), atol=1e-5)


def test_the_best_logits_give_the_target_back_even_at_an_edge():
    head, targets = HLGaussHead(3, READOUT, low=0, high=1), torch.linspace(0, 1, 17)
    logits = torch.zeros(17, 51, requires_grad=True)
    head.loss(logits, Atoms(targets.unsqueeze(1))).sum().backward()
    mass = (1 / 51 - logits.grad).clamp(min=0)  # The gradient is the softmax less that mass.
    torch.testing.assert_close(head.expected(mass.log()), targets, atol=1e-5, rtol=0)


def test_a_value_in_the_margin_still_ranks_actions_but_is_not_backed_up():
    head, logits = HLGaussHead(3, READOUT, low=0, high=5, bins=11), torch.eye(11)[-2:].log()
    assert head.expected(logits).tolist() == [6.5, 7.5]
    assert head.atoms(logits).values.tolist() == [[5], [5]]


def test_bins_that_leave_no_room_for_the_range_are_refused():
    with pytest.raises(UserError, match="must be above 16"):
        HLGaussHead(3, READOUT, bins=16, sigma=2)
