"""Figures to log, summed on the device so that no update waits for the host."""

import torch
from torch import Tensor


class Averages:
    """Each seed's means of figures that accumulate on the device until somebody asks."""

    def __init__(self, seeds: int) -> None:
        self._seeds = seeds
        self._sums: dict[str, Tensor] = {}

    def without_padding(
        self, weights: Tensor | None, figures: dict[str, Tensor]
    ) -> dict[str, Tensor]:
        """`figures`, scaled so that their means leave out the rows of weight 0."""
        if weights is None:
            return figures
        real = (weights > 0).float().view(self._seeds, -1)
        share = (real / real.mean(1, keepdim=True).clamp(min=1e-9)).view(-1)
        return {name: figure * share for name, figure in figures.items()}

    def add(self, **figures: Tensor) -> None:
        """Each figure has one value per row of the batch, or one per seed."""
        if not self._sums:
            self._one = torch.ones((self._seeds,), device=next(iter(figures.values())).device)
            named = figures | {"count": self._one}
            self._sums = {name: torch.zeros_like(figure) for name, figure in named.items()}
        torch._foreach_add_(list(self._sums.values()), [*figures.values(), self._one])

    def pop(self) -> dict[str, list[float]]:
        """The means since the last call."""
        means = {name: sums.view(self._seeds, -1).mean(1) for name, sums in self._sums.items()}
        count = means.pop("count", None)
        if count is None or not count.any():
            return {}
        for sums in self._sums.values():
            sums.zero_()
        return {name: (mean / count).tolist() for name, mean in means.items()}
