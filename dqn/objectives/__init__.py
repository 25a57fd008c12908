"""What an update minimizes: the head's TD loss, and any further terms."""

from dqn.objectives.loss_term import LossTerm, Prediction
from dqn.objectives.self_prediction import SelfPrediction
from dqn.objectives.terms import LossTerms

__all__ = ["LossTerm", "LossTerms", "Prediction", "SelfPrediction"]
