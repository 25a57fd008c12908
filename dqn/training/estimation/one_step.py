"""The doubly robust estimate (Dudík et al., 2011), for single decisions with known chances."""

import math

import torch
from torch import Tensor

from dqn.training.estimation.correction import Corrected


def doubly_robust(
    value: Tensor, reward: Tensor, weight: Tensor, piece: Tensor, spread: float
) -> Corrected:
    """The mean of value + weight · (reward − value), which is right however wrong the critic is.

    Args:
        value: The critic's value of the policy's action on N rows that it has not seen, [N].
        reward: What the logged action earned, [N].
        weight: 1 / the logged action's probability where it is the policy's, and else 0, [N].
        piece: The index of each row's episode, [N].
        spread: That of the rewards.
    """
    count, worth = len(value), value + weight * (reward - value)
    # The weights' mean is the share of states in which the log could take the policy's action.
    # In the others, nothing checks the critic.
    chance = 2 * float(weight.std(correction=0)) / math.sqrt(count)
    unchecked = max(0.0, 1 - float(weight.mean()) - chance)
    return Corrected(
        float(worth.mean()),
        (worth - worth.mean()) / max(count - 1, 1),
        torch.zeros_like(worth),
        piece,
        unchecked * spread,
        float((weight.square().sum() / weight.sum()).nan_to_num(0)) / count,
    )
