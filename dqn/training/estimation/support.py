"""How likely the policy that made a log was to take an action."""

import dataclasses

import numpy as np
import torch
from torch import Tensor

from dqn.envs.actions import Actions
from dqn.networks.critic import Critic
from dqn.training.estimation.regression import fit_clone
from dqn.training.estimation.transitions import Transitions
from dqn.values import at, only_legal

_RARE = 0.1  # of the probability that an even choice gives
_RARE_COMBINATION = 0.01  # Among thousands, an even choice is no support.


def chances(
    data: Transitions, clone: Critic, rows: Tensor, actions: Tensor
) -> tuple[Tensor, Tensor]:
    """The chance [N] of `actions` [N] on `rows` [N], and which of them the data hardly holds.

    The chance of those is raised to the limit of what counts as rare, so it is safe to divide by.
    With factored actions, each dimension is judged on its own, and all three are [N, D].
    """
    found, limits = [], []
    for part in data.in_parts(torch.arange(len(rows))):
        logits = only_legal(clone(data.stacks(rows[part])).cpu(), data.ring.mask(rows[part]))
        found.append(at(logits.softmax(-1), actions[part]))
        limits.append(_RARE / logits.isfinite().sum(-1))
    chance, limit = torch.cat(found), torch.cat(limits)
    return chance.maximum(limit), chance < limit


def hardly_held(
    data: Transitions, chosen: Tensor, known: np.ndarray, rows: Tensor, updates: int, seed: int
) -> Tensor:
    """On which `rows` [N] the data hardly holds the action `chosen` [R], by the `known` [R]."""
    if chosen.ndim == 1:
        return chances(data, fit_clone(data, known, updates, seed), rows, chosen[rows])[1]
    # Options that are each common may never occur together, so the whole action is predicted.
    spaces = dataclasses.replace(data.log.spaces, actions=Actions((), (2,), (0,)), masked=False)
    agrees = data.agrees(chosen).long().numpy()
    log = dataclasses.replace(data.log, spaces=spaces, action=agrees, mask=None)
    data = Transitions(log, data.split, data.gamma, data.device, data.check)
    clone = fit_clone(data, known, updates, seed)
    logits = torch.cat([clone(data.stacks(part)).cpu() for part in data.in_parts(rows)])
    return logits.softmax(1)[:, 1] < _RARE_COMBINATION
