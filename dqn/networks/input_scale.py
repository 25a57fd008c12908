"""Standardizes observations by running statistics, so that their units and bounds do not matter."""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional

from dqn.common.ranks import mean_over_ranks
from dqn.networks.encoder import Inputs, InputShape, Shape

_SLOWEST_RATE = 1e-3
_SAMPLED_IMAGES = 16  # of each batch; more would only cost time
_ROUNDING = 1e-6  # a spread below this share of the mean is float32's own
_LIMIT = 10.0
_TINY = 1e-30


class InputScale(nn.Module):
    """(input − mean) / spread, within ±10. Each pass in training mode moves the statistics.

    A vector has both for each feature, and a set for each column. An image has a mean for each
    pixel, which takes the background out, and a spread for each channel. What has never varied
    counts as 0.

    Args:
        input_shape: The encoder's shape.
        newest: The encoder's `newest`. A stack's older frames then get the statistics of its
            newest, since the zeros before an episode's start would swamp a feature far from 0.
    """

    def __init__(self, input_shape: InputShape, newest: Tensor | None = None) -> None:
        super().__init__()
        shapes = input_shape.values() if isinstance(input_shape, dict) else [input_shape]
        self.parts = nn.ModuleList(
            _StandardizedRows(shape) if len(shape) == 2 else _Standardized(shape, newest)
            for shape in shapes
        )

    def forward(self, inputs: Inputs) -> Inputs:
        if not isinstance(inputs, dict):
            return self.parts[0](inputs)
        return {name: part(inputs[name]) for name, part in zip(inputs, self.parts, strict=True)}


class _Standardized(nn.Module):
    def __init__(self, shape: Shape, newest: Tensor | None) -> None:
        super().__init__()
        self.newest: Tensor | None
        self.register_buffer("newest", newest if len(shape) == 1 else None, persistent=False)
        self.mean = nn.Buffer(torch.zeros(*shape[1:], shape[0]))  # channels innermost
        self.variance = nn.Buffer(torch.zeros(shape[0]))
        self.gain, self.count = nn.Buffer(torch.zeros(shape[0])), nn.Buffer(torch.zeros(()))

    def forward(self, inputs: Tensor) -> Tensor:
        is_image = inputs.ndim == 4
        rows = inputs.permute(0, 2, 3, 1) if is_image else inputs
        if self.training:
            stride = max(1, len(rows) // _SAMPLED_IMAGES) if is_image else 1
            sample = rows[::stride].detach()
            self._update(sample if self.newest is None else sample.index_select(1, self.newest))
        scaled = ((rows - self.mean) * self.gain).clamp(-_LIMIT, _LIMIT)
        return scaled.permute(0, 3, 1, 2) if is_image else scaled

    def _update(self, rows: Tensor, mean: Callable[[Tensor], Tensor] = lambda x: x.mean(0)) -> None:
        rate = self.count.add_(1).reciprocal().clamp(min=_SLOWEST_RATE)
        self.mean.add_(rate * (mean_over_ranks(mean(rows)) - self.mean))
        squares = mean_over_ranks(mean((rows - self.mean).square().flatten(0, -2)))
        self.variance.add_(rate * (squares - self.variance))
        size = self.mean if rows.ndim == 2 else self.mean.abs().amax((0, 1))
        real = torch.addcmul(self.variance, size, size, value=-(_ROUNDING**2))
        self.gain.copy_(functional.threshold(real, _TINY, torch.inf).rsqrt())


class _StandardizedRows(_Standardized):
    """Only the rows that exist count."""

    def __init__(self, shape: Shape) -> None:
        super().__init__((shape[1] - 1,), None)

    def forward(self, inputs: Tensor) -> Tensor:
        rows, exists = inputs[..., :-1], inputs[..., -1:]
        if self.training:
            flags = exists.flatten(0, 1)
            shares, is_empty = flags / flags.sum().clamp(min=1), flags.sum() == 0
            sample = torch.where(is_empty, self.mean, rows.detach().flatten(0, 1))
            weights = torch.where(is_empty, 1 / len(flags), shares)
            self._update(sample, lambda x: (x * weights).sum(0))
        return torch.cat([((rows - self.mean) * self.gain).clamp(-_LIMIT, _LIMIT), exists], -1)
