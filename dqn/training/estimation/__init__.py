"""How good a policy is, judged from logged data alone: which weights, and their value."""

from dqn.training.estimation.procedure import estimate
from dqn.training.estimation.result import Estimate

__all__ = ["Estimate", "estimate"]
