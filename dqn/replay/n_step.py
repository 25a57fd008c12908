"""The n-step return, as a function of the steps that follow a transition's start."""

import torch
from torch import Tensor
from torch.nn import functional


def n_step_return(
    reward: Tensor, discount: Tensor, cut: Tensor, powers: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """The terms of y = Σ_{i<m} γ^i r_i + γ^m V(s_m), where m is n unless the steps end sooner.

    Args:
        reward: That of each step, [B, n].
        discount: 1, or 0 where nothing follows the step, or −1 where all that follows it counts
            for the opponent, [B, n].
        cut: The return ends after this step, and is bootstrapped there, [B, n].
        powers: γ^0 to γ^n, [n + 1].

    Returns:
        The sum of the rewards [B], the factor on V(s_m) [B], and the last step's index m − 1 [B].
    """
    goes_on = discount.masked_fill(cut, 0)[:, :-1].cumprod(1)
    signs = functional.pad(goes_on, (1, 0), value=1.0)
    last = torch.count_nonzero(goes_on, 1)
    # Not a matrix product, which a GPU may round to TF32.
    total = (reward * signs * powers[:-1]).sum(1)
    factor = (signs * discount * powers[1:]).gather(1, last.unsqueeze(1))
    return total, factor.squeeze(1), last
