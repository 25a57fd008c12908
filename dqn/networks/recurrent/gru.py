"""A gated recurrent unit (Cho et al., 2014) that runs through a whole sequence in few kernels."""

import math
from typing import Any

import torch
from torch import Tensor, nn

from dqn.common.checks import Width, checked
from dqn.networks.recurrent.cell import Cell

_LONGEST_TIMESCALE = 100


class GRU(Cell):
    """h' = z·h + (1 − z)·tanh(W_n x + r·U_n h), with the gates r, z = σ(W x + U h).

    At first the units forget over 1 to 100 steps (after Tallec and Ollivier, 2018). With the usual
    biases of 0 they all halve their content at each step, and no gradient reaches an early cue.

    Args:
        inputs: How many numbers it gets at each step.
        size: How many units it has.
    """

    @checked
    def __init__(self, inputs: int, size: Width = 64) -> None:
        super().__init__(state_size=size)
        self.input_gates, self.input_news = nn.Linear(inputs, 2 * size), nn.Linear(inputs, size)
        self.recurrent = nn.Parameter(torch.empty(size, 3 * size))
        nn.init.uniform_(self.recurrent, -(size**-0.5), size**-0.5)
        with torch.no_grad():
            holding = torch.linspace(-2, math.log(_LONGEST_TIMESCALE), size)
            self.input_gates.bias[size:] = holding
            # An episode's first step has nothing to hold on to, so it fills the slow units too.
            self.input_gates.weight[size:, -1] = -2 - holding

    def forward(self, inputs: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        gates, news = (state @ self.recurrent).split([2 * self.state_size, self.state_size], 1)
        reset, update = (self.input_gates(inputs) + gates).sigmoid().chunk(2, 1)
        news = torch.addcmul(self.input_news(inputs), reset, news).tanh()
        state = torch.lerp(news, state, update)
        return state, state

    def unroll(self, inputs: Tensor, state: Tensor, keep: Tensor) -> Tensor:
        gates, news = self.input_gates(inputs), self.input_news(inputs)
        return _Unroll.apply(gates, news, state, keep, self.recurrent)[0]


class _Unroll(torch.autograd.Function):
    """The part of a GRU that has to go step by step: 7 kernels forward, and 4 backward.

    Autograd would take about 40, and add up the weights' gradient at each step. Sequences are
    [T, B, ...], or [T, seeds, B, ...] when the weights have a first axis of seeds.
    """

    @staticmethod
    def forward(
        gates: Tensor, news: Tensor, state: Tensor, keep: Tensor, weights: Tensor
    ) -> tuple[Tensor, ...]:
        gates, news = (x.clone(memory_format=torch.contiguous_format) for x in (gates, news))
        before, recalled, after = (torch.empty_like(news) for _ in range(3))
        size = state.shape[-1]
        to_gates, to_news = (x.contiguous() for x in weights.split([2 * size, size], -1))
        product, add_product = _products(weights)
        sequences = keep, before, gates, *gates.chunk(2, -1), recalled, news, after
        for kept, old, both, reset, update, heard, new, out in zip(*sequences, strict=True):
            torch.mul(state, kept, out=old)
            add_product(both, old, to_gates).sigmoid_()
            new.addcmul_(reset, product(old, to_news, out=heard)).tanh_()
            state = torch.lerp(new, old, update, out=out)
        return after, before, gates, recalled, news

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Tensor, ...], output: tuple[Tensor, ...]) -> None:
        ctx.mark_non_differentiable(*output[1:])
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(*output[1:], *inputs[3:])

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        before, gates, recalled, news, keep, weights = ctx.saved_tensors
        reset, update = gates.chunk(2, -1)
        size, aten = news.shape[-1], torch.ops.aten
        # How h' moves with each of the three products with h. None of it depends on the gradient.
        by_news = aten.tanh_backward(1 - update, news)
        slopes = news.new_empty(*news.shape[:-1], 3, size)
        by_reset, by_update, by_recalled = slopes.unbind(-2)
        aten.sigmoid_backward(by_news * recalled, reset, grad_input=by_reset)
        aten.sigmoid_backward(before - news, update, grad_input=by_update)
        torch.mul(by_news, reset, out=by_recalled)

        total = gradients[0].clone(memory_format=torch.contiguous_format)
        products, back = slopes.flatten(-2), weights.mT.contiguous()
        _, add_product = _products(weights)
        sequences = total, total.unsqueeze(-2), slopes, products, update, keep
        steps = list(zip(*sequences, strict=True))
        for tick in reversed(range(1, len(steps))):
            own, spread, slope, flat, carried, kept = steps[tick]
            slope.mul_(spread)
            steps[tick - 1][0].addcmul_(add_product(own * carried, flat, back), kept)
        slopes[0].mul_(total[0].unsqueeze(-2))
        rows, errors = (x.movedim(0, -3).flatten(-3, -2) for x in (before, products))
        return products[..., : 2 * size], by_news.mul_(total), None, None, rows.mT @ errors

    @staticmethod
    def vmap(info: Any, in_dims: tuple[int, ...], *arguments: Tensor) -> tuple[Any, Any]:
        moved = map(torch.movedim, arguments, in_dims, (1, 1, 0, 1, 0))
        return _Unroll.apply(*moved), (1,) * 5


def _products(weights: Tensor) -> tuple[Any, Any]:
    return (torch.mm, Tensor.addmm_) if weights.ndim == 2 else (torch.bmm, Tensor.baddbmm_)
