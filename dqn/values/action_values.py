"""A network's outputs for every action, and the choice among the legal ones."""

from typing import Protocol

import torch
from torch import Tensor

from dqn.values.atoms import Atoms


class ReadsOutputs(Protocol):
    """The part of a head that says what its raw outputs mean."""

    def atoms(self, outputs: Tensor) -> Atoms: ...

    def expected(self, outputs: Tensor) -> Tensor: ...


class ActionValues:
    """A network's outputs [B, A, K] for a batch of states, read through its head."""

    def __init__(self, head: ReadsOutputs, outputs: Tensor) -> None:
        self.head, self.outputs = head, outputs

    @property
    def q(self) -> Tensor:
        """Expected values, [B, A]."""
        return self.head.expected(self.outputs)

    def outputs_of(self, actions: Tensor) -> Tensor:
        """Raw outputs [B, K] of one action per state."""
        if self.outputs.shape[-1] == 1:
            return self.outputs.squeeze(-1).gather(1, actions.view(-1, 1))
        index = actions.view(-1, 1, 1).expand(-1, 1, self.outputs.shape[-1])
        return self.outputs.gather(1, index).squeeze(1)

    def atoms_of(self, actions: Tensor) -> Atoms:
        """The return of one action per state."""
        return self.head.atoms(self.outputs_of(actions))

    def mixture(self, probabilities: Tensor) -> Atoms:
        """The return when the action is drawn from `probabilities` [B, A]: A·K atoms."""
        atoms = self.head.atoms(self.outputs)
        weights = atoms.probabilities() * probabilities.unsqueeze(-1)
        return Atoms(atoms.values.flatten(1), weights.flatten(1))


def only_legal(q: Tensor, mask: Tensor | None) -> Tensor:
    """`q` with −∞ for illegal actions, which keeps them out of any argmax or softmax."""
    return q if mask is None else torch.where(mask, q, -torch.inf)


def greedy(q: Tensor, mask: Tensor | None) -> Tensor:
    """The best legal action of each row of `q` [B, A]."""
    return only_legal(q, mask).argmax(-1)
