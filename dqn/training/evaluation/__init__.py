"""Scores: how episodes are played and cut, when a run plays them, and what they show."""

from dqn.training.evaluation.cap import Cap
from dqn.training.evaluation.play import Move, evaluate
from dqn.training.evaluation.players import Greedy, Player, Rule
from dqn.training.evaluation.results import Evaluation, Scores

__all__ = ["Cap", "Evaluation", "Greedy", "Move", "Player", "Rule", "Scores", "evaluate"]
