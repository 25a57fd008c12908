"""How the target weights w⁻ follow the online weights w."""

from dqn.target_sync.base import TargetFollower, TargetSync
from dqn.target_sync.periodic import PeriodicCopy
from dqn.target_sync.soft import SoftAverage

__all__ = ["PeriodicCopy", "SoftAverage", "TargetFollower", "TargetSync"]
