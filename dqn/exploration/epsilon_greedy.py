"""A random action now and then."""

import torch
from torch import Tensor

from dqn.exploration.base import Exploration
from dqn.schedules import Scheduled, ScheduleLike
from dqn.values import only_legal


class EpsilonGreedy(Exploration):
    """With probability ε any legal action, otherwise one of the best."""

    def __init__(self, epsilon: ScheduleLike = 0.1) -> None:
        super().__init__()
        self.epsilon = Scheduled("exploration.epsilon", epsilon, high=1)

    def probabilities(self, q: Tensor, mask: Tensor | None) -> Tensor:
        q = only_legal(q, mask)
        # Ties share the mass, or an untrained table would always take its first action.
        best = q == q.amax(-1, keepdim=True)
        if mask is None:
            uniform = torch.full_like(q, 1 / q.shape[-1])
        else:
            uniform = mask / mask.sum(-1, keepdim=True)
        return torch.lerp(best / best.sum(-1, keepdim=True), uniform, self.epsilon.tensor)
