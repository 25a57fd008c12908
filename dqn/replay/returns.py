"""The n-step return, as a function of the steps that follow a transition's start."""

from typing import NamedTuple

import torch
from torch import Tensor


class Window(NamedTuple):
    """The n steps after each of B starts. Each attribute is [B, n].

    Attributes:
        rows: Where in the ring each step arrives.
        reward: The reward of each step.
        terminal: Nothing is bootstrapped after this step.
        cut: The return ends after this step, and is bootstrapped there unless it is terminal.
        passed: After this step it is the other player's turn. None with only one player.
    """

    rows: Tensor
    reward: Tensor
    terminal: Tensor
    cut: Tensor
    passed: Tensor | None = None


def n_step_return(window: Window, powers: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The terms of y = Σ_{i<m} γ^i r_i + γ^m B(s_m), where m is n unless the window ends sooner.

    Each time that the turn passes to the other player, all later terms change their sign.

    Args:
        window: The steps, [B, n].
        powers: γ^0 to γ^n, [n + 1].

    Returns:
        The row of s_m, the sum of the rewards, and the factor on B(s_m), each [B].
    """
    n = window.rows.shape[1]
    steps = torch.arange(n, device=powers.device)
    end = torch.where(window.terminal | window.cut, steps, n - 1).amin(1, keepdim=True)
    rewards = window.reward * (steps <= end)
    discount = powers[1:].take(end) * ~window.terminal.gather(1, end)
    if window.passed is not None:
        flips = 1.0 - 2.0 * window.passed
        after = flips.cumprod(1)
        rewards, discount = rewards * after * flips, discount * after.gather(1, end)
    # Not a matrix product, which a GPU may round to TF32.
    reward = (rewards * powers[:-1]).sum(1)
    return window.rows.gather(1, end).squeeze(1), reward, discount.squeeze(1)
