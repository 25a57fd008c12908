"""Muon (Jordan et al., 2024) for the matrices of hidden layers, and Adam for all other weights."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor
from torch.optim.adam import adam

from dqn.common.bfloat16 import has_bfloat16
from dqn.common.checks import Count, Fraction, NonNegative, Positive, checked

# Jordan's polynomial multiplies a small singular value by 3.4, and keeps a large one near 1.
_A, _B, _C = 3.4445, -4.775, 2.0315
_LEAST_ROWS_FOR_BFLOAT16 = 100  # In a smaller matrix, casting costs what it saves.
_TINY = 1e-30
_ADAM = {"beta1": 0.9, "beta2": 0.999, "weight_decay": 0, "amsgrad": False, "maximize": False}


def orthogonalized(matrices: Tensor, iterations: int, bfloat16: bool = False) -> Tensor:
    """`matrices` [N, rows, columns], with each singular value brought near 1 by Newton–Schulz."""
    if matrices.shape[1] > matrices.shape[2]:
        return orthogonalized(matrices.mT, iterations, bfloat16).mT
    x = matrices / torch.linalg.vector_norm(matrices, dim=(1, 2), keepdim=True).clamp(min=_TINY)
    if bfloat16 and x.shape[1] >= _LEAST_ROWS_FOR_BFLOAT16:
        x = x.bfloat16()
    # A CPU is slower with a batch of one.
    x, add_product = (x[0], torch.addmm) if len(x) == 1 else (x, torch.baddbmm)
    for _ in range(iterations):
        gram = x @ x.mT
        x = add_product(x, add_product(gram, gram, gram, beta=_B, alpha=_C), x, beta=_A)
    return x.to(matrices.dtype).view(matrices.shape)


class Muon(torch.optim.Optimizer):
    """Moves a matrix equally far in each direction that its gradient has, however weak.

    `torch.optim.Muon` takes neither biases, convolutions, several seeds nor a graph.

    Args:
        params: All of the network's weights.
        lr: The learning rate, for both kinds of step.
        momentum: How much of the gradients' average is kept at each step. It is Nesterov's kind.
        iterations: Of Newton–Schulz. More of them bring weaker directions up to the rest.
        size: The root mean square of a matrix's step, in units of `lr`.
        weight_decay: A hidden matrix shrinks by the share `lr` times this at each step. Otherwise
            it keeps the noise of all earlier steps, and grows until new ones hardly change it.
        eps: Adam's.
        bfloat16: Whether to orthogonalize in that precision, where the device is faster at it.
        orthogonal: If false, all weights take Adam's steps.
        seeds: If more than 1, each weight has so many on its first axis.
        last_layers: The weights that give the outputs. They take Adam's steps.
    """

    capturable = True

    @checked
    def __init__(
        self,
        params: Iterable[Tensor],
        lr: Any,
        momentum: Fraction = 0.9,
        iterations: Count = 3,
        size: Positive = 0.4,
        weight_decay: NonNegative = 0.0,
        eps: Positive = 1e-5,
        bfloat16: bool = True,
        orthogonal: bool = True,
        seeds: int = 1,
        last_layers: Iterable[Tensor] = (),
    ) -> None:
        weights = list(params)
        options = {"momentum": momentum, "iterations": iterations, "size": size, "eps": eps}
        options["weight_decay"] = weight_decay
        # With `fused`, torch loads a step count onto its weight's device.
        super().__init__(weights, {"lr": lr, "fused": True, **options})
        self._seeds, self._bfloat16 = seeds, bfloat16 and has_bfloat16(weights[0].device)
        matrices = {weight for weight in weights if weight.ndim > 1 + (seeds > 1)}
        self._hidden = matrices - set(last_layers)
        self._matrices = self._hidden if orthogonal else set()

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        for group in self.param_groups:
            moved = [weight for weight in group["params"] if weight.grad is not None]
            for weight in moved if group["weight_decay"] else ():
                if weight in self._hidden:
                    lr = torch.as_tensor(group["lr"])
                    weight.addcmul_(weight, lr, value=-group["weight_decay"])
            self._adam([weight for weight in moved if weight not in self._matrices], group)
            for weight in moved:
                if weight in self._matrices:
                    self._muon(weight, weight.grad, group)

    def _muon(self, weight: Tensor, gradient: Tensor, group: dict[str, Any]) -> None:
        state, kept = self.state[weight], group["momentum"]
        if not state:
            state["exp_avg"] = torch.zeros_like(weight)
        ahead = gradient.lerp(state["exp_avg"].lerp_(gradient, 1 - kept), kept)
        matrices = ahead.reshape(self._seeds, weight.shape[int(self._seeds > 1)], -1)
        direction = orthogonalized(matrices, group["iterations"], self._bfloat16)
        size = group["size"] * max(matrices.shape[1:]) ** 0.5
        weight.addcmul_(direction.reshape(weight.shape), torch.as_tensor(group["lr"]), value=-size)

    def _adam(self, weights: list[Tensor], group: dict[str, Any]) -> None:
        states = [self.state[weight] for weight in weights]
        for weight, state in zip(weights, states, strict=True):
            if not state:
                state["step"] = weight.new_zeros((), dtype=torch.float32)
                state.update(exp_avg=torch.zeros_like(weight), exp_avg_sq=torch.zeros_like(weight))
        gradients: list[Any] = [weight.grad for weight in weights]
        means, squares, steps = ([s[k] for s in states] for k in ("exp_avg", "exp_avg_sq", "step"))
        options: dict[str, Any] = _ADAM | {"lr": group["lr"], "eps": group["eps"]}
        adam(weights, gradients, means, squares, [], steps, fused=True, **options)
