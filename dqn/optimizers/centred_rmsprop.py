"""The optimizer of the first DQN."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

from dqn.common.checks import Fraction, Positive, checked


class CentredRMSprop(torch.optim.Optimizer):
    """w ← w − lr · g / √(E[g²] − E[g]² + eps).

    `torch.optim.RMSprop` adds eps outside the root, where the published value means another thing.
    """

    @checked
    def __init__(
        self, params: Iterable[Tensor], lr: Any, decay: Fraction = 0.95, eps: Positive = 1e-5
    ) -> None:
        super().__init__(list(params), {"lr": lr, "decay": decay, "eps": eps})

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        for group in self.param_groups:
            for weight in group["params"]:
                if weight.grad is None:
                    continue
                state = self.state[weight]
                if not state:
                    state.update(mean=torch.zeros_like(weight), square=torch.zeros_like(weight))
                mean = state["mean"].lerp_(weight.grad, 1 - group["decay"])
                square = state["square"].lerp_(weight.grad.square(), 1 - group["decay"])
                # Rounding can push the variance below zero.
                variance = torch.addcmul(square, mean, mean, value=-1).clamp_(min=0)
                weight.addcmul_(
                    weight.grad, variance.add_(group["eps"]).rsqrt_().mul_(group["lr"]), value=-1
                )
