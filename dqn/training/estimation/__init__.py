"""How good a policy is, judged from logged data alone: fitted Q evaluation (Le et al., 2019)."""

from dqn.training.estimation.procedure import estimate
from dqn.training.estimation.result import Estimate

__all__ = ["Estimate", "estimate"]
