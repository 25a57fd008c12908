"""Random actions that are held for a while."""

from typing import Any

import torch
from torch import Tensor, nn

from dqn.common.checks import Count, checked
from dqn.exploration.epsilon_greedy import EpsilonGreedy
from dqn.values import greedy


class Persistent(EpsilonGreedy):
    """ε-greedy whose random actions are held for 1 to `longest` steps (after Dabney et al., 2021).

    It travels where single random steps cancel out. ε is still the share of steps that are random,
    so `probabilities` holds on average over time.
    """

    @checked
    def __init__(self, envs: int, epsilon: Any = 0.1, longest: Count = 50) -> None:
        super().__init__(epsilon)
        self.longest = longest
        self.held = nn.Buffer(torch.zeros(envs, dtype=torch.int64))
        self.left = nn.Buffer(torch.zeros(envs, dtype=torch.int64))

    def choose(self, q: Tensor, mask: Tensor | None) -> Tensor:
        epsilon, mean_hold = self.epsilon.tensor, (1 + self.longest) / 2
        if mask is not None:
            self.left.mul_(mask.gather(1, self.held.unsqueeze(1)).squeeze(1))
        chance = epsilon / (epsilon + (1 - epsilon) * mean_hold)
        starting = (self.left == 0) & (torch.rand_like(q[:, 0]) < chance)
        self.held.copy_(torch.where(starting, greedy(torch.rand_like(q), mask), self.held))
        self.left.add_(starting * torch.randint_like(self.left, 1, self.longest + 1))
        actions = torch.where(self.left > 0, self.held, greedy(q, mask))
        self.left.sub_(1).clamp_(min=0)
        return actions
