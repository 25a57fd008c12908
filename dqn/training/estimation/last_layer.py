"""Finishes a fit exactly: fitted Q evaluation by least squares, on a network's features.

An error in each backup adds up over the horizon of 1 / (1 − γ) steps, and gradient descent leaves
too much of it. So Q(s, a) gets a correction φ(s) · w_a, which is iterated to its fixed point.
"""

from collections.abc import Iterable
from typing import NamedTuple

import torch
from torch import Tensor

# The matrices grow with the square of the number of actions.
MOST_WEIGHTS = 2048
# Shares of the features' mean square. The first at which the iteration settles is used.
RIDGES = (1e-5, 1e-4, 1e-3, 1e-2, 1e-1, 1.0)
_HORIZONS, _MOST_ITERATIONS, _SETTLED = 10, 10_000, 1e-3


class Backups(NamedTuple):
    """N transitions.

    Attributes:
        features: φ(s), [N, F].
        action: a, [N].
        error: The target less Q(s, a), without any correction, [N].
        discount: The factor on the next value, [N].
        next_features: φ(s'), [N, F].
        next_action: The policy's action on s', [N].
    """

    features: Tensor
    action: Tensor
    error: Tensor
    discount: Tensor
    next_features: Tensor
    next_action: Tensor


def correction(parts: Iterable[Backups], actions: int, features: int, gamma: float) -> Tensor:
    """The weights w [A, F], in float64. They are 0 if no iteration settles."""
    nothing = torch.zeros(actions, features, dtype=torch.float64)
    if actions * features > MOST_WEIGHTS:
        return nothing
    gram = nothing.new_zeros(actions, features, features)
    onward = nothing.new_zeros(actions, features, actions, features)
    pull = nothing.clone()
    for part in parts:
        pairs, order = (part.action * actions + part.next_action).sort(stable=True)
        kinds, counts = pairs.unique_consecutive(return_counts=True)
        for kind, rows in zip(kinds.tolist(), order.split(counts.tolist()), strict=True):
            action, next_action = divmod(kind, actions)
            here = part.features[rows].double()
            there = part.next_features[rows].double() * part.discount[rows, None]
            gram[action] += here.T @ here
            onward[action, :, next_action] += here.T @ there
            pull[action] += here.T @ part.error[rows].double()
    size = gram.diagonal(dim1=1, dim2=2).mean() * torch.eye(features)
    iterations = round(_HORIZONS / max(1 - gamma, _HORIZONS / _MOST_ITERATIONS))
    for ridge in RIDGES:
        both = torch.cat([pull.unsqueeze(2), onward.flatten(2)], 2)
        solved = torch.linalg.solve(gram + ridge * size, both).flatten(0, 1)
        if (weights := _fixed_point(solved[:, 0], solved[:, 1:], iterations)) is not None:
            return weights.view_as(nothing)
    return nothing


def _fixed_point(first: Tensor, matrix: Tensor, iterations: int) -> Tensor | None:
    """w = first + matrix · w. Off the data's policy, the iteration may well diverge."""
    matrix, step, weights = matrix.contiguous(), first, first.clone()
    for _ in range(iterations):
        weights += (step := matrix @ step)
    return weights if step.norm() <= _SETTLED * first.norm() else None
