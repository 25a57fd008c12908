"""Learners: what turns stored experience into better values."""

from dqn.learners.base import Learner
from dqn.learners.deep import DeepLearner
from dqn.learners.pqn import PQNLearner
from dqn.learners.tabular import TabularLearner

__all__ = ["DeepLearner", "Learner", "PQNLearner", "TabularLearner"]
