"""From a step of the envs to an action: the one way, for training and for every other caller."""

from dqn.acting.extras import Decision, Part
from dqn.acting.pairing import Need, Pairing
from dqn.acting.q_function import QFunction, State
from dqn.acting.stepper import Stepper
from dqn.acting.timestep import Timestep

__all__ = ["Decision", "Need", "Pairing", "Part", "QFunction", "State", "Stepper", "Timestep"]
