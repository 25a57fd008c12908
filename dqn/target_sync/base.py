"""What every option of `target_sync` must give, and the copying itself."""

from typing import Protocol

import torch
from torch import nn


class TargetSync(Protocol):
    def rate(self, start: float, end: float) -> float:
        """τ in w⁻ ← τw + (1−τ)w⁻, after the update that stands for steps `start` to `end`."""


class WeightCopier:
    """Moves one network's parameters and buffers towards another's."""

    def __init__(self, target: nn.Module, online: nn.Module) -> None:
        pairs = list(zip(target.state_dict().values(), online.state_dict().values(), strict=True))
        self._averaged = [pair for pair in pairs if pair[0].is_floating_point()]
        # Counters, such as batch norm's, have no average.
        self._copied = [pair for pair in pairs if not pair[0].is_floating_point()]

    def move(self, rate: float) -> None:
        if rate == 0:
            return
        targets, sources = zip(*self._averaged, strict=True)
        if rate == 1:
            torch._foreach_copy_(targets, sources)
        else:
            torch._foreach_lerp_(targets, sources, rate)
        for target, source in self._copied:
            target.copy_(source)
