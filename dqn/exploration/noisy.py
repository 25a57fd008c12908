"""Noisy nets (Fortunato et al., 2018): exploration by learnt noise in the readout's weights."""

import functools
import math
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from dqn.acting import Need
from dqn.common.checks import NonNegative, Positive, checked
from dqn.exploration.epsilon_greedy import EpsilonGreedy
from dqn.networks import Head
from dqn.networks.encoder import InputShape


class NoisyLinear(nn.Linear):
    """y = (W + σ_W ⊙ ε_out ε_inᵀ) x + b + σ_b ⊙ ε_out, where each ε is sign(n)·√|n| of a normal n.

    Every call draws anew for each index of the first axis, so envs explore independently while
    all the quantiles of one state share their noise. See `Noisy` for the arguments.
    """

    def __init__(
        self,
        inputs: int,
        outputs: int,
        sigma: float = 0.5,
        per_batch: bool = False,
        truncate: float | None = None,
    ) -> None:
        super().__init__(inputs, outputs)
        self.noisy, self.per_batch, self.truncate = True, per_batch, truncate
        self.weight_sigma = nn.Parameter(torch.full((outputs, inputs), sigma / math.sqrt(inputs)))
        self.bias_sigma = nn.Parameter(torch.full((outputs,), sigma / math.sqrt(inputs)))

    def forward(self, input: Tensor) -> Tensor:
        mean = super().forward(input)
        if not self.noisy:
            return mean
        sizes = [self.in_features, self.out_features]
        shape = (1 if self.per_batch else len(input), *[1] * (input.ndim - 2), sum(sizes))
        normal = self._normal(shape, input.device)
        noise_in, noise_out = normal.abs().sqrt().copysign(normal).split(sizes, -1)
        spread = functional.linear(input * noise_in, self.weight_sigma, self.bias_sigma)
        return torch.addcmul(mean, spread, noise_out)

    def _normal(self, shape: tuple[int, ...], device: torch.device) -> Tensor:
        if self.truncate is None:
            return torch.randn(shape, device=device)
        # By the inverse of the distribution function, which is infinite at a reach of 1.
        reach = min(math.erf(self.truncate / math.sqrt(2)), 1 - 1e-6)
        return ((torch.rand(shape, device=device) * 2 - 1) * reach).erfinv() * math.sqrt(2)


class Noisy(EpsilonGreedy):
    """Greedy on noisy values.

    Args:
        sigma: The noise starts at `sigma` / √inputs.
        epsilon: The share of random actions, as a number or a schedule.
        per_batch: Gives all the states of one pass the same noise.
        truncate: Draws from a normal distribution that is cut off at ± this, unless it is None.
        last_bias: Whether the last layers learn a mean bias. If not, it is 0.
    """

    needs: Mapping[Need, str] = {
        Need.NETWORK: "its noise is in the layers of a head, and a table has none",
        Need.OWN_ENVS: "a service logs each action's chance, which noise in the weights hides",
    }

    @checked
    def __init__(
        self,
        sigma: NonNegative = 0.5,
        epsilon: Any = 0.0,
        per_batch: bool = False,
        truncate: Positive | None = None,
        last_bias: bool = True,
    ) -> None:
        super().__init__(epsilon)
        self.last_bias = last_bias
        self.linear = functools.partial(
            NoisyLinear, sigma=sigma, per_batch=per_batch, truncate=truncate
        )

    def make_head(
        self,
        features: int,
        head: Callable[[int], Head],
        torso: Callable[[], nn.Module],
        input_shape: InputShape,
        num_actions: int,
    ) -> Head:
        made = head(features)
        if not self.last_bias:
            # Frozen rather than removed, since a change of the values' scale is made up for there.
            for layer in made.readout.last_layers():
                layer.bias.requires_grad_(False).zero_()
        return made
