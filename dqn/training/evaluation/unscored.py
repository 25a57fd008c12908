"""Stands in for the evaluator where the env may make no step but those of training."""

import statistics

from dqn.training.evaluation.evaluator import Evaluator
from dqn.training.live_run import LiveRun

LATEST_EPISODES = 20


class Unscored(Evaluator):
    """Plays nothing, and reports how the last episodes of training went.

    Its state is an evaluator's, so a resume may turn evaluation on or off.
    """

    def on_tick(self, run: LiveRun) -> None:
        self._considered_at = run.step

    def on_training_end(self, run: LiveRun) -> None:
        self._loop.check_weights()
        summaries = []
        for member, best in enumerate(self.best):
            if best is None or best["return_mean"] is None:  # Weights that have a score stay.
                no_score = {"return_mean": None, "capped": 0, "cap": 0, "task": ""}
                self.best[member] = (
                    self.scorer.present(member, run.step) | no_score | {"returns": []}
                )
            latest = list(self._returns[member])[-LATEST_EPISODES:]
            summaries.append({"train_return_mean": statistics.fmean(latest) if latest else None})
        self._final = {"step": run.step, "members": summaries}
