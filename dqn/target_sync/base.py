"""What every option of `target_sync` must give, and the copying itself."""

from typing import Protocol

import torch

from dqn.networks import Population
from dqn.networks.heads.return_scale import ReturnScale
from dqn.networks.input_scale import InputScale


class TargetSync(Protocol):
    def rate(self, start: float, end: float) -> float:
        """τ in w⁻ ← τw + (1−τ)w⁻, after the update that stands for steps `start` to `end`."""


class TargetFollower:
    """Moves the parameters and buffers of `target` towards those of `online`, as `sync` says."""

    def __init__(self, target: Population, online: Population, sync: TargetSync) -> None:
        self._target, self._online, self.sync = target, online, sync
        self._is_scaled = any(isinstance(m, InputScale | ReturnScale) for m in online.modules())
        # The weights themselves, as an alias would be left behind by `weight.data = ...`.
        states = (each.state_dict(keep_vars=True).values() for each in (target, online))
        pairs = list(zip(*states, strict=True))
        self._averaged = [pair for pair in pairs if pair[0].is_floating_point()]
        # Counters, such as batch norm's, have no average.
        self._copied = [pair for pair in pairs if not pair[0].is_floating_point()]

    def follow(self, updates: int, steps_per_update: float) -> None:
        """After the update whose number is `updates`, from 1."""
        # Counted from the updates, so that the number of envs cannot distort the period.
        rate = self.sync.rate((updates - 1) * steps_per_update, updates * steps_per_update)
        # The first update gives the scales their first values, which cannot be averaged in.
        if rate := 1 if updates == 1 and self._is_scaled else rate:
            self._move(float(rate))

    @torch.no_grad()
    def _move(self, rate: float) -> None:
        targets, sources = zip(*self._averaged, strict=True)
        if rate == 1:
            torch._foreach_copy_(targets, sources)
        else:
            # An average of last layers that are in different units would be in neither.
            self._target.network.head.take_scale_of(self._online.network.head)
            torch._foreach_lerp_(targets, sources, rate)
        for target, source in self._copied:
            target.copy_(source)
