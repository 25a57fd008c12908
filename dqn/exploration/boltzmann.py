"""Actions drawn by a softmax of their values."""

import torch
from torch import Tensor

from dqn.exploration.base import Exploration
from dqn.schedules import Scheduled, ScheduleLike
from dqn.values import ActionValues, only_legal


class Boltzmann(Exploration):
    """π ∝ exp(Q / temperature) over the legal actions. Scaled values count in their unit."""

    def __init__(self, temperature: ScheduleLike = 1.0) -> None:
        super().__init__()
        self.temperature = Scheduled("exploration.temperature", temperature, low=1e-8)

    def read(self, values: ActionValues) -> Tensor:
        return values.in_units(values.q)

    def probabilities(self, q: Tensor, mask: Tensor | None) -> Tensor:
        return torch.softmax(only_legal(q, mask) / self.temperature.tensor, -1)
