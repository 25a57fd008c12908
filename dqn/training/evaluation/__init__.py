"""Scores of the greedy policy: how episodes are played, when, how many, and what they show."""

from dqn.training.evaluation.play import Move, evaluate
from dqn.training.evaluation.results import Evaluation, Scores

__all__ = ["Evaluation", "Move", "Scores", "evaluate"]
