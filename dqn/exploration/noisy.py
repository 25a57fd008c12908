"""Noisy nets (Fortunato et al., 2018): exploration by learnt noise in the readout's weights."""

import functools
import math
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from dqn.common.checks import NonNegative, checked
from dqn.exploration.epsilon_greedy import EpsilonGreedy


class NoisyLinear(nn.Linear):
    """y = (W + σ_W ⊙ ε_out ε_inᵀ) x + b + σ_b ⊙ ε_out, where each ε is sign(n)·√|n| of a normal n.

    Every call draws anew for each index of the first axis, so envs explore independently while
    all the quantiles of one state share their noise.
    """

    def __init__(self, inputs: int, outputs: int, sigma: float = 0.5) -> None:
        super().__init__(inputs, outputs)
        self.noisy = True
        self.weight_sigma = nn.Parameter(torch.full((outputs, inputs), sigma / math.sqrt(inputs)))
        self.bias_sigma = nn.Parameter(torch.full((outputs,), sigma / math.sqrt(inputs)))

    def forward(self, input: Tensor) -> Tensor:
        mean = super().forward(input)
        if not self.noisy:
            return mean
        sizes = [self.in_features, self.out_features]
        normal = torch.randn(len(input), *[1] * (input.ndim - 2), sum(sizes), device=input.device)
        noise_in, noise_out = normal.abs().sqrt().copysign(normal).split(sizes, -1)
        spread = functional.linear(input * noise_in, self.weight_sigma, self.bias_sigma)
        return torch.addcmul(mean, spread, noise_out)


class Noisy(EpsilonGreedy):
    """Greedy on noisy values. The noise starts at `sigma` / √inputs; ε adds random actions."""

    @checked
    def __init__(self, sigma: NonNegative = 0.5, epsilon: Any = 0.0) -> None:
        super().__init__(epsilon)
        self.linear = functools.partial(NoisyLinear, sigma=sigma)
