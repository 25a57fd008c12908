"""What heads and target rules exchange: returns as weighted atoms."""

from dqn.values.action_values import ActionValues, greedy, only_legal
from dqn.values.atoms import Atoms

__all__ = ["ActionValues", "Atoms", "greedy", "only_legal"]
