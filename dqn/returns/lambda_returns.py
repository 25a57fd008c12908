"""λ-returns (Peng and Williams, 1996), for scalar values and for distributions."""

import torch
from torch import Tensor

from dqn.values import Atoms


def lambda_returns(one_step: Atoms, reward: Tensor, discount: Tensor, trace: Tensor) -> Atoms:
    """G_t = (1 − c_t) · y_t + c_t · (r_t + γ_t · G_{t+1}), and G = y at the last of T steps.

    Atoms are blended place by place, which is a mixture of distributions only for c of 0 or 1. So
    with several atoms, c is drawn as 0 or 1: each G is then an n-step return, and n has the
    probability that the λ-return weighs it with.

    Args:
        one_step: The one-step targets y of B windows, [B · T, M].
        reward: r, [B · T].
        discount: γ, which is 0 where an episode terminates, [B · T].
        trace: c, which is λ, or 0 where the next step must not count, [B, T].

    Returns:
        G, [B · T, M].
    """
    shape = trace.shape

    def by_step(flat: Tensor) -> Tensor:
        return flat.reshape(*shape, -1).transpose(0, 1)

    reward, discount = by_step(reward), by_step(discount)
    trace = (by_step(trace) * (discount != 0)).contiguous()
    if one_step.values.shape[-1] > 1:
        trace = torch.bernoulli(trace)
    trace[-1].zero_()
    values = _sum_backwards(torch.lerp(by_step(one_step.values), reward, trace), trace * discount)
    if one_step.weights is None:
        return Atoms(values)
    return Atoms(values, _sum_backwards(by_step(one_step.weights) * (1 - trace), trace))


def _sum_backwards(terms: Tensor, carry: Tensor) -> Tensor:
    """x_t + carry_t · x_{t+1} in the place of each x_t [T, B, M], as [B · T, M]."""
    for tick in reversed(range(len(terms) - 1)):
        terms[tick].addcmul_(carry[tick], terms[tick + 1])
    return terms.transpose(0, 1).flatten(0, 1)
