"""λ-returns of a rollout, for scalar values and for distributions."""

import torch
from torch import Tensor

from dqn.values import Atoms


def lambda_returns(one_step: Atoms, reward: Tensor, discount: Tensor, trace: Tensor) -> Atoms:
    """G_t = (1 − c_t) · y_t + c_t · (r_t + γ_t · G_{t+1}), and G = y at the last tick.

    The one-step targets y are [T, N, K]; the rest is [T, N]. The trace c is λ, or 0 where the
    episode stops. Atoms are blended place by place, which is a mixture of distributions only for
    c of 0 or 1. So with several atoms, draw c from Bernoulli(λ): each G is then an n-step return,
    and n has the probability that the λ-return weighs it with.
    """
    trace = trace.unsqueeze(-1).clone()
    trace[-1].zero_()
    own = torch.lerp(one_step.values, reward.unsqueeze(-1), trace)
    values = _sum_backwards(own, trace * discount.unsqueeze(-1))
    if one_step.weights is None:
        return Atoms(values)
    return Atoms(values, _sum_backwards(one_step.weights * (1 - trace), trace))


def _sum_backwards(terms: Tensor, carry: Tensor) -> Tensor:
    """x_t ← x_t + carry_t · x_{t+1}, in place."""
    for tick in reversed(range(len(terms) - 1)):
        terms[tick].addcmul_(carry[tick], terms[tick + 1])
    return terms
