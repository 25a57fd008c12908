"""How the target weights w⁻ follow the online weights w."""

from dqn.target_sync.base import Follower, TargetSync
from dqn.target_sync.periodic import PeriodicCopy
from dqn.target_sync.soft import SoftAverage

__all__ = ["Follower", "PeriodicCopy", "SoftAverage", "TargetSync"]
