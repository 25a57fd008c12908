"""Adam."""

from collections.abc import Iterable
from typing import Annotated, Any

import torch
from pydantic import Field
from torch import Tensor

from dqn.common.checks import NonNegative, Positive, checked

Decay = Annotated[float, Field(ge=0, lt=1)]


class Adam:
    """`torch.optim.Adam(fused=True)`, less what surrounds its kernel.

    Making any torch optimizer imports the compiler, which takes as long as importing torch, and
    on a small network its bookkeeping costs more than the kernel.
    """

    @checked
    def __init__(
        self,
        params: Iterable[Tensor],
        lr: Any,
        betas: tuple[Decay, Decay] = (0.9, 0.999),
        eps: Positive = 1e-8,
        weight_decay: NonNegative = 0.0,
    ) -> None:
        self._weights = list(params)
        self.param_groups = [{"lr": lr}]
        self._options: dict[str, Any] = {"beta1": betas[0], "beta2": betas[1], "eps": eps}
        self._options |= {"weight_decay": weight_decay, "amsgrad": False, "maximize": False}
        self._state = {
            "exp_avg": [torch.zeros_like(weight) for weight in self._weights],
            "exp_avg_sq": [torch.zeros_like(weight) for weight in self._weights],
            "step": [torch.zeros((), device=self._weights[0].device)],
        }

    def step(self) -> None:
        means, squares, (count,) = self._state.values()
        gradients = [torch.zeros_like(w) if w.grad is None else w.grad for w in self._weights]
        counts = [count.add_(1)] * len(gradients)
        lr = self.param_groups[0]["lr"]
        with torch.no_grad():
            torch._fused_adam_(
                self._weights, gradients, means, squares, [], counts, lr=lr, **self._options
            )

    def state_dict(self) -> dict[str, Any]:
        return {"state": self._state, "param_groups": self.param_groups}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for name, tensors in self._state.items():
            for tensor, stored in zip(tensors, state["state"][name], strict=True):
                tensor.copy_(stored)
