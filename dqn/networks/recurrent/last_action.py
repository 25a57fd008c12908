"""What a memory is told of the action that was taken."""

import torch
from torch import Tensor, nn

from dqn.envs.actions import Actions, CandidateActions


class LastAction(nn.Module):
    """From actions [B] or [B, D] to numbers [B, size], which are never all 0.

    A choice among labels is a flag for each. A quantity is two numbers: how far it is along its
    range, and how far from the end.
    """

    def __init__(self, actions: Actions) -> None:
        super().__init__()
        self._is_flat = not actions.index_shape
        # A candidate's place means nothing, so one flag says only that there was an action.
        self._is_nameless = isinstance(actions, CandidateActions)
        pairs = list(zip(actions.sizes, actions.ordered, strict=True))
        if self._is_flat:
            pairs = [(1 if self._is_nameless else actions.count, False)]
        # Each number is 1 at one option of one dimension, and falls to 0 within its reach.
        entries = [
            (dimension, option, size - 1 if ordered and size > 1 else 1)
            for dimension, (size, ordered) in enumerate(pairs)
            for option in (sorted({0, size - 1}) if ordered else range(size))
        ]
        self.size = len(entries)
        self.dimension, self.option, self.reach = (
            nn.Buffer(torch.tensor(column), persistent=False)
            for column in zip(*entries, strict=True)
        )

    def forward(self, action: Tensor) -> Tensor:
        if self._is_nameless:
            return torch.ones_like(action, dtype=torch.float32).unsqueeze(1)
        if self._is_flat:
            return (action.unsqueeze(1) == self.option).float()
        distance = (action.index_select(1, self.dimension) - self.option).abs()
        return (1 - distance / self.reach).relu()
