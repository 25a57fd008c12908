"""What heads and target rules exchange: returns as weighted atoms."""

from dqn.values.action_values import (
    ActionValues,
    at,
    given_the_best_others,
    greedy,
    only_legal,
    per_row,
)
from dqn.values.atoms import Atoms

__all__ = [
    "ActionValues",
    "Atoms",
    "at",
    "given_the_best_others",
    "greedy",
    "only_legal",
    "per_row",
]
