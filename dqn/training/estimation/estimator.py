"""What takes the evaluator's place in a run that has no env."""

from typing import Any

from dqn.data import Log
from dqn.networks import Population, QFunction
from dqn.training.callbacks import Callback
from dqn.training.console import say
from dqn.training.estimation.procedure import estimate
from dqn.training.live_run import LiveRun
from dqn.training.loop import Loop

_LOGGED = ("start_value", "low", "high", "data_value", "unsupported")


class Estimator(Callback):
    """Estimates each seed's final policy from the data that it learnt from.

    Nothing is measured, so the summary has no score, and the best weights are the final ones.

    Attributes:
        best: For each member, its final `weights` with their `step`.
    """

    def __init__(self, loop: Loop, log: Log, gamma: float) -> None:
        self._loop, self._log, self._gamma = loop, log, gamma
        self._step, self._estimates = -1, list[dict[str, Any]]()

    @property
    def done(self) -> bool:
        """Whether the present weights have been estimated."""
        return self._step == self._loop.clock.steps

    @property
    def best(self) -> list[dict[str, Any] | None]:
        network = self._loop.learner.network
        return [
            {"step": self._step, "weights": network.weights(member)} if self.done else None
            for member in range(network.size)
        ]

    def describe(self) -> str:
        return "there is no env, so the run ends with an estimate from the data, and no score"

    def on_training_end(self, run: LiveRun) -> None:
        if self.done:
            return
        self._loop.check_weights()
        learner, estimates = run.learner, []
        say("Estimating the policy's value from the data.")
        with self._loop.paused():
            for network, seed in zip(learner.network.members(), run.seeds, strict=True):
                policy = QFunction(learner.encoder, Population([network]).view(noisy=False))
                result = estimate(
                    policy, self._log, self._gamma, seed, device=learner.device, check=run.check
                )
                estimates.append(result.as_dict())
        self._step, self._estimates = run.step, estimates
        for member, found in enumerate(estimates):
            run.report(member, {f"estimate/{key}": found[key] for key in _LOGGED})

    def summary(self, member: int, finished: bool) -> dict[str, Any]:
        """What goes into `summary.json`."""
        scores = "eval_return_mean", "best_eval_return_mean", "random_return_mean", "eval_cap"
        found = self._estimates[member] if finished else None
        return dict.fromkeys(scores) | {"capped": 0, "verdict": None, "estimate": found}

    def state_dict(self) -> dict[str, Any]:
        return {"step": self._step, "estimates": self._estimates}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._step, self._estimates = state["step"], state["estimates"]
