"""How the weights take their steps, and optimizers that torch lacks."""

from dqn.optimizers.centred_rmsprop import CentredRMSprop
from dqn.optimizers.scheduled import ScheduledOptimizer

__all__ = ["CentredRMSprop", "ScheduledOptimizer"]
