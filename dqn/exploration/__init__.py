"""Behaviour policies: how action values become the actions taken in training."""

from dqn.exploration.base import Exploration
from dqn.exploration.boltzmann import Boltzmann
from dqn.exploration.ensemble import Ensemble
from dqn.exploration.epsilon_greedy import EpsilonGreedy
from dqn.exploration.noisy import Noisy
from dqn.exploration.persistent import Mixed, Persistent

__all__ = ["Boltzmann", "Ensemble", "EpsilonGreedy", "Exploration", "Mixed", "Noisy", "Persistent"]
