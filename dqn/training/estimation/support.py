"""How likely the policy that made a log was to take an action."""

import torch
from torch import Tensor

from dqn.networks.critic import Critic
from dqn.training.estimation.transitions import Transitions
from dqn.values import only_legal

_RARE = 0.1  # of the probability that an even choice gives


def chances(
    data: Transitions, clone: Critic, rows: Tensor, actions: Tensor
) -> tuple[Tensor, Tensor]:
    """The chance [N] of `actions` [N] on `rows` [N], and which of them the data hardly holds.

    The chance of those is raised to the limit of what counts as rare, so it is safe to divide by.
    """
    found, limits = [], []
    for at in data.in_parts(torch.arange(len(rows))):
        logits = only_legal(clone(data.stacks(rows[at])).cpu(), data.ring.mask(rows[at]))
        found.append(logits.softmax(1).gather(1, actions[at, None]).squeeze(1))
        limits.append(_RARE / logits.isfinite().sum(1))
    chance, limit = torch.cat(found), torch.cat(limits)
    return chance.maximum(limit), chance < limit
