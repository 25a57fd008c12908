"""A network's outputs for every action, and the choice among the legal ones."""

from typing import Any, Protocol

import torch
from torch import Tensor

from dqn.values.atoms import Atoms

_TINY = 1e-30


class ReadsOutputs(Protocol):
    """The part of a head that says what its raw outputs mean."""

    def atoms(self, outputs: Tensor) -> Atoms: ...

    def expected(self, outputs: Tensor) -> Tensor: ...


class Scale(Protocol):
    """From a head's own units to the user's."""

    def to_returns(self, outputs: Tensor) -> Tensor: ...

    def unit_of(self, like: Tensor) -> Tensor: ...


class ActionValues:
    """A network's outputs for a batch of states, read as returns in the user's units.

    Args:
        head: What the outputs mean.
        outputs: [B, A, K], for B states, A actions and the head's K numbers for each action. With
            factored actions they are [B, D, A, K], for D dimensions of A options. An action is
            then [B, D], and its outputs are the mean of those of its options. Wherever a shape
            below has A, it then has D, A.
    """

    def __init__(self, head: ReadsOutputs, outputs: Tensor) -> None:
        self.head, self.outputs = head, outputs
        self._scale: Scale | None = getattr(head, "return_scale", None)

    def __getitem__(self, rows: slice | Tensor) -> "ActionValues":
        """Those of some of the states. With several seeds, take the same number of each seed's."""
        return ActionValues(self.head, self.outputs[rows])

    @property
    def q(self) -> Tensor:
        """Expected returns, [B, A]."""
        return self._returns(self.head.expected(self.outputs))

    def is_best(self, actions: Tensor, mask: Tensor | None) -> Tensor:
        """Whether no legal action has a higher value than each of `actions` [B]."""
        # In the head's units, since in the user's all values are 0 until the first update.
        q = only_legal(self.head.expected(self.outputs), mask)
        best = at(q, actions) >= q.amax(-1)
        return best if best.ndim == 1 else best.all(1)

    def figures(self, outputs: Tensor, error: Tensor) -> dict[str, Tensor]:
        """The value of `outputs` [B, K] and its `error` [B], in the user's units, to log."""
        in_returns = error if self._scale is None else error * self.unit(error)
        return {"q": self._returns(self.head.expected(outputs)), "td_error": in_returns}

    def in_units(self, values: Tensor) -> Tensor:
        """`values` [B, ...] as multiples of the typical spread of returns, where one is kept."""
        return values if self._scale is None else values / self.unit(values).clamp(min=_TINY)

    def unit(self, like: Tensor) -> Any:
        """The typical spread of returns, or 1, shaped to broadcast against `like` [B, ...]."""
        return 1.0 if self._scale is None else self._scale.unit_of(like)

    def outputs_of(self, actions: Tensor) -> Tensor:
        """The raw outputs [B, K] of `actions` [B]."""
        if actions.ndim == 2:
            index = actions[..., None, None].expand(-1, -1, 1, self.outputs.shape[-1])
            return self.outputs.gather(2, index).mean((1, 2))
        if self.outputs.shape[-1] == 1:
            return self.outputs.squeeze(-1).gather(1, actions.view(-1, 1))
        index = actions.view(-1, 1, 1).expand(-1, 1, self.outputs.shape[-1])
        return self.outputs.gather(1, index).squeeze(1)

    def atoms(self) -> Atoms:
        """The return of every action, [B, A, K]."""
        return self._atoms(self.outputs)

    def atoms_of(self, actions: Tensor) -> Atoms:
        """The return [B, K] of `actions` [B]."""
        return self._atoms(self.outputs_of(actions))

    def chance_of(self, actions: Tensor, probabilities: Tensor) -> Tensor:
        """How likely a draw from `probabilities` [B, A] is to give `actions` [B], as [B]."""
        chance = at(probabilities, actions)
        return chance if chance.ndim == 1 else chance.prod(1)

    def mixture(self, probabilities: Tensor) -> Atoms:
        """The return [B, A·K] when the action is drawn from `probabilities` [B, A].

        Factored actions have too many combinations for that, so their outputs are averaged.
        """
        if probabilities.ndim == 3:
            return self._atoms((self.outputs * probabilities.unsqueeze(-1)).sum(2).mean(1))
        atoms = self.atoms()
        weights = atoms.probabilities() * probabilities.unsqueeze(-1)
        return Atoms(atoms.values.flatten(1), weights.flatten(1))

    def _atoms(self, outputs: Tensor) -> Atoms:
        values, weights = self.head.atoms(outputs)
        return Atoms(self._returns(values), weights)

    def _returns(self, values: Tensor) -> Tensor:
        return values if self._scale is None else self._scale.to_returns(values)


def at(x: Tensor, actions: Tensor) -> Tensor:
    """The entries of `x` [..., A] that `actions` [...] pick."""
    return x.gather(-1, actions.unsqueeze(-1)).squeeze(-1)


def per_row(x: Tensor) -> Tensor:
    """`x` [B] as it is, or `x` [B, D] as its mean over the dimensions of a factored action."""
    return x if x.ndim == 1 else x.mean(1)


def given_the_best_others(q: Tensor, existing: Tensor) -> Tensor:
    """The return of each option in a factored `q` [B, D, A], if other dimensions take their best.

    Options that are not flagged in `existing` [D, A] get −∞.
    """
    q = only_legal(q, existing)
    best = q.amax(2, keepdim=True)
    return (q - best) / q.shape[1] + best.mean(1, keepdim=True)


def only_legal(q: Tensor, mask: Tensor | None) -> Tensor:
    """`q` with −∞ for illegal actions, which keeps them out of any argmax or softmax."""
    return q if mask is None else torch.where(mask, q, -torch.inf)


def greedy(q: Tensor, mask: Tensor | None) -> Tensor:
    """The best legal action of each row of `q` [B, A]."""
    return only_legal(q, mask).argmax(-1)
