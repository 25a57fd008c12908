"""Behaviour policies: how action values become the actions taken in training."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from dqn.checks import Count, checked
from dqn.schedules import Clock, Scheduled, ScheduleLike
from dqn.values import greedy, only_legal

_TINY = 1e-30


class Exploration(nn.Module):
    """Subclasses give `probabilities`. Their `Scheduled` attributes are advanced and logged."""

    # The kind of layer that heads are built from, since noise can live in the weights.
    linear: Callable[[int, int], nn.Module] = nn.Linear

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


class EpsilonGreedy(Exploration):
    """With probability ε any legal action, otherwise one of the best."""

    def __init__(self, epsilon: ScheduleLike = 0.1) -> None:
        super().__init__()
        self.epsilon = Scheduled("exploration.epsilon", epsilon, high=1)

    def probabilities(self, q: Tensor, mask: Tensor | None) -> Tensor:
        q = only_legal(q, mask)
        # Ties share the mass, or an untrained table would always take its first action.
        best = q == q.amax(-1, keepdim=True)
        if mask is None:
            uniform = torch.full_like(q, 1 / q.shape[-1])
        else:
            uniform = mask / mask.sum(-1, keepdim=True)
        return torch.lerp(best / best.sum(-1, keepdim=True), uniform, self.epsilon.tensor)


class Persistent(EpsilonGreedy):
    """ε-greedy whose random actions are held for 1 to `longest` steps (after Dabney et al., 2021).

    It travels where single random steps cancel out. ε is still the share of steps that are random,
    so `probabilities` holds on average over time.
    """

    @checked
    def __init__(self, envs: int, epsilon: Any = 0.1, longest: Count = 50) -> None:
        super().__init__(epsilon)
        self.longest = longest
        self.held = nn.Buffer(torch.zeros(envs, dtype=torch.int64))
        self.left = nn.Buffer(torch.zeros(envs, dtype=torch.int64))

    def choose(self, q: Tensor, mask: Tensor | None) -> Tensor:
        epsilon, mean_hold = self.epsilon.tensor, (1 + self.longest) / 2
        if mask is not None:
            self.left.mul_(mask.gather(1, self.held.unsqueeze(1)).squeeze(1))
        chance = epsilon / (epsilon + (1 - epsilon) * mean_hold)
        starting = (self.left == 0) & (torch.rand_like(q[:, 0]) < chance)
        self.held.copy_(torch.where(starting, greedy(torch.rand_like(q), mask), self.held))
        self.left.add_(starting * torch.randint_like(self.left, 1, self.longest + 1))
        actions = torch.where(self.left > 0, self.held, greedy(q, mask))
        self.left.sub_(1).clamp_(min=0)
        return actions


class Boltzmann(Exploration):
    """π ∝ exp(Q / temperature) over the legal actions."""

    def __init__(self, temperature: ScheduleLike = 1.0) -> None:
        super().__init__()
        self.temperature = Scheduled("exploration.temperature", temperature, low=1e-8)

    def probabilities(self, q: Tensor, mask: Tensor | None) -> Tensor:
        return torch.softmax(only_legal(q, mask) / self.temperature.tensor, -1)
