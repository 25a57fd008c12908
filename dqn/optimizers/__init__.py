"""How the weights take their steps, and optimizers that torch lacks."""

from dqn.optimizers.centred_rmsprop import CentredRMSprop
from dqn.optimizers.muon import Muon
from dqn.optimizers.scheduled import ScheduledOptimizer

__all__ = ["CentredRMSprop", "Muon", "ScheduledOptimizer"]
