"""A Q-table in the place of a network, and the encoder that finds a state's row in it."""

import math

import numpy as np
import torch
from torch import Tensor, nn

from dqn.common.checks import checked
from dqn.common.errors import UserError
from dqn.envs.fields import Field
from dqn.envs.spaces import Spaces
from dqn.networks.heads.base import ScalarHead

MAX_CELLS = 50_000_000  # states × actions × seeds
_ADVICE = "Use learner=deep, or make the observation discrete with env.wrappers."


def _sizes(field: Field) -> list[int]:
    """How many values each of the field's numbers can take."""
    if field.dtype == "float32" and not field.whole:
        raise UserError(f"a table needs discrete states, but {field.name} is continuous. {_ADVICE}")
    return [int(size) for size in np.ravel(field.high - field.low + 1)]


def _indexed(spaces: Spaces) -> list[int]:
    """The positions of the fields that tell states apart.

    A game's mask nearly always follows from its board, so it is left out if it would not fit.
    """
    every = list(range(len(spaces.fields)))
    if not spaces.two_player:
        return every
    bases = [spaces.actions.count, *(base for field in spaces.fields for base in _sizes(field))]
    fits = sum(map(math.log, bases)) <= math.log(MAX_CELLS)
    return every if fits else [at for at in every if at not in spaces.mask_fields] or every


def _digits(spaces: Spaces) -> list[int]:
    """The base of each digit of a state's number: field by field, and oldest frame first."""
    fields = [spaces.fields[at] for at in _indexed(spaces)]
    bases = [base for field in fields for base in _sizes(field) * spaces.frame_stack]
    # In logarithms, because an image has a number of states with 100,000 digits.
    magnitude = sum(map(math.log10, bases))
    if magnitude > math.log10(MAX_CELLS):
        raise UserError(
            f"the observations have about 10^{magnitude:.0f} states, and a table holds "
            f"{MAX_CELLS:,} values at most. Use learner=deep."
        )
    return bases


class StateIndex(nn.Module):
    """Numbers the states from 0, as `numpy.ravel_multi_index` would."""

    shape = ()

    def __init__(self, spaces: Spaces) -> None:
        super().__init__()
        bases = torch.tensor(_digits(spaces))
        self._fields = _indexed(spaces)
        lows = [np.tile(spaces.fields[at].low.ravel(), spaces.frame_stack) for at in self._fields]
        self.low = nn.Buffer(torch.tensor(np.concatenate(lows)).long(), persistent=False)
        self.high = nn.Buffer(self.low + bases - 1, persistent=False)
        self.strides = nn.Buffer(bases.prod() // bases.cumprod(0), persistent=False)

    def forward(self, stacks: tuple[Tensor, ...]) -> Tensor:
        """`stacks` holds each field as [B, stack, ...]. Returns [B]."""
        digits = torch.cat([stacks[at].flatten(1).long() for at in self._fields], 1)
        # The zeros that pad a stack need not lie in the space.
        return ((digits.clamp(self.low, self.high) - self.low) * self.strides).sum(1)


class Table(nn.Module):
    """One value per state and action. A high `initial` value draws an agent to the untried."""

    @checked
    def __init__(self, spaces: Spaces, initial: float = 0.0, seeds: int = 1) -> None:
        super().__init__()
        states, actions = math.prod(_digits(spaces)), spaces.actions.count
        if states * actions * seeds > MAX_CELLS:
            each = f" for each of {seeds} seeds" if seeds > 1 else ""
            raise UserError(
                f"{states:,} states with {actions} actions{each} are too many: the tables of a "
                f"run hold {MAX_CELLS:,} values at most. Use learner=deep."
            )
        self.table = nn.Parameter(torch.full((states, actions), initial), requires_grad=False)
        # Rules and callers read every output through a head. This one has nothing to compute.
        self.head = ScalarHead(actions, nn.Identity)  # type: ignore[arg-type]

    def forward(self, states: Tensor) -> Tensor:
        return self.table.index_select(0, states.long()).unsqueeze(-1)
