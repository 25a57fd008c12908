"""λ-returns (Peng and Williams, 1996), for scalar values and for distributions."""

from collections.abc import Mapping

import torch
from torch import Tensor

from dqn.acting import Need
from dqn.common.checks import Fraction, checked
from dqn.common.errors import UserError
from dqn.exploration.ensemble import ForEachMember
from dqn.replay import Batch, Window
from dqn.returns.base import Returns
from dqn.targets import Estimates, TargetRule
from dqn.values import Atoms


class Lambda(Returns):
    """G = r + γ [(1 − λ) · V(s') + λ · G'], where the rule gives V, for up to `n_step` steps.

    Args:
        lambda_: From 0 for the one-step target to 1 for the n-step return.
        n_step: The run's, if it is known. It is only checked.
    """

    needs: Mapping[Need, str] = {Need.REPLAY: "PQN has λ-returns of its own, in learner.lambda_"}

    @checked
    def __init__(self, lambda_: Fraction = 0.8, n_step: int | None = None) -> None:
        if n_step == 1:
            raise UserError(
                "returns= blends the returns of 1 to n_step steps, so with n_step=1 it would "
                "change nothing. Add n_step=8, or use returns=n_step."
            )
        self.lambda_ = lambda_

    def __call__(self, batch: Batch, rule: TargetRule, estimates: Estimates) -> Atoms:
        if isinstance(rule, ForEachMember):
            return rule.each(lambda rows, own: self(rows, rule.wrapped, own), batch, estimates)
        window = batch.window
        assert window is not None
        steps, estimates = window.transitions(), estimates.remembering()
        one_step, reward = self.terms(steps, rule, estimates)
        if estimates.target(steps.next_obs).atoms_of(steps.next_action).values.shape[-1] == 1:
            one_step = Atoms(one_step.mean().unsqueeze(-1))  # The head learns no distribution.
        count = window.reward.shape[1]
        goes_on = torch.arange(1, count + 1, device=reward.device) < window.reach.unsqueeze(1)
        trace = torch.where(goes_on, self.trace(window, steps, rule, estimates), 0.0)
        values, weights = lambda_returns(one_step, reward, steps.discount, trace)
        return Atoms(values[::count], None if weights is None else weights[::count])

    def terms(self, steps: Batch, rule: TargetRule, estimates: Estimates) -> tuple[Atoms, Tensor]:
        """The one-step target [B · K, M] and the reward [B · K] of each of a window's `steps`."""
        one_step, reward = rule.target_and_reward(steps, estimates)
        return one_step, reward + steps.discount * rule.next_offset(steps, estimates)

    def trace(self, window: Window, steps: Batch, rule: TargetRule, estimates: Estimates) -> Tensor:
        """The weight [B, K] that each step gives to the return of the next."""
        return torch.ones_like(window.reward) * self.lambda_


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
