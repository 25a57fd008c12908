"""The key `stop_at_return`."""

from dqn.training.callbacks.base import Callback
from dqn.training.evaluation import Evaluation
from dqn.training.live_run import LiveRun


class StopAtReturn(Callback):
    """Stops at the first evaluation in which every seed's mean return reaches `goal`."""

    def __init__(self, goal: float) -> None:
        self._goal, self._reached = goal, 0

    def on_evaluation(self, run: LiveRun, evaluation: Evaluation) -> bool:
        earlier = self._reached if evaluation.member else 0
        self._reached = earlier + (evaluation.return_mean >= self._goal)
        return self._reached == len(run.seeds)
