"""Target rules: the return that Q(s, a) is moved towards.

A rule chooses next actions from expected values and backs up their atoms, so it works with
every head. It runs without gradients and treats each row of the batch on its own.
"""

from dqn.targets.base import Estimates, TargetRule
from dqn.targets.munchausen import Munchausen
from dqn.targets.q_learning import Double, Network, Online
from dqn.targets.sarsa import ExpectedSarsa, Sarsa

__all__ = [
    "Double",
    "Estimates",
    "ExpectedSarsa",
    "Munchausen",
    "Network",
    "Online",
    "Sarsa",
    "TargetRule",
]
