"""What every behaviour policy must give."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from dqn.schedules import Clock, Scheduled
from dqn.values import ActionValues

_TINY = 1e-30


class Exploration(nn.Module):
    """Subclasses give `probabilities`. Their `Scheduled` attributes are advanced and logged."""

    # The kind of layer that heads are built from, since noise can live in the weights.
    linear: Callable[[int, int], nn.Module] = nn.Linear

    def read(self, values: ActionValues) -> Tensor:
        """The `q` [B, A] that the other methods get: by default, in the user's units."""
        return values.q

    def probabilities(self, q: Tensor, mask: Tensor | None) -> Tensor:
        """π(a|s) as [B, A], zero where `mask` is false."""
        raise NotImplementedError

    def choose(self, q: Tensor, mask: Tensor | None) -> Tensor:
        """One independent draw per row."""
        probabilities = self.probabilities(q, mask)
        # A race of exponentials: unlike torch.multinomial, it never waits for the host.
        times = torch.empty_like(probabilities).exponential_().clamp_(min=_TINY)
        return (probabilities / times).argmax(-1)

    def advance(self, clock: Clock) -> None:
        for child in self.children():
            if isinstance(child, Scheduled):
                child.advance(clock)

    def metrics(self) -> dict[str, float]:
        children = self.named_children()
        return {name: child.number for name, child in children if isinstance(child, Scheduled)}
