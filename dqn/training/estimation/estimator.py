"""What takes the evaluator's place in a run that has no env."""

from typing import Any

from dqn.networks.critic import Critic
from dqn.training.callbacks import Callback
from dqn.training.estimation.chooser import SEED, Chooser
from dqn.training.estimation.limits import NoEstimate, beyond_any_log
from dqn.training.estimation.procedure import estimate, obstacle
from dqn.training.live_run import LiveRun
from dqn.training.loop import Loop

_LOGGED = ("start_value", "low", "high", "data_value", "unsupported")


class Estimator(Callback):
    """Estimates each seed's chosen policy from the episodes that were held out for this.

    Nothing is measured, so the summary has no score, and the best weights are the chosen ones.

    Attributes:
        best: For each member, its chosen `weights` with their `step`.
        obstacle: Why there can be no estimate, if that is so.
    """

    def __init__(self, loop: Loop, chooser: Chooser) -> None:
        self._loop, self._chooser = loop, chooser
        never = beyond_any_log(chooser.log.spaces, chooser.has_memory)
        self.obstacle = never or obstacle(chooser.log, chooser.split, chooser.gamma)
        self._step, self._estimates = -1, list[dict[str, Any]]()

    @property
    def done(self) -> bool:
        """Whether the present weights have been estimated."""
        return self._step == self._loop.clock.steps

    @property
    def best(self) -> list[dict[str, Any] | None]:
        network, step_of = self._loop.learner.policy_network, self._chooser.step_of
        return [
            {"step": step_of(member), "weights": network.weights(member)} if self.done else None
            for member in range(network.size)
        ]

    def describe(self) -> str:
        if self.obstacle:
            return f"there is no env, and there will be no estimate either: {self.obstacle}"
        return "there is no env, so the run ends with an estimate from the data, and no score"

    def on_training_end(self, run: LiveRun) -> None:
        if self.done or run.error:
            return
        chooser, estimates = self._chooser, []
        with self._loop.paused():
            for member in range(0 if self.obstacle else len(run.seeds)):
                weights, data = run.learner.policy_network.weights(member), chooser.data(run)
                stored = chooser.critic_of(weights)
                critic = Critic.of(chooser.log.spaces, stored).to(data.device) if stored else None
                try:
                    found = estimate(chooser.policy(weights), data, SEED, chooser.updates, critic)
                    estimates.append(found.as_dict())
                except NoEstimate as refusal:
                    estimates.append({"no_estimate": refusal.reason})
        self._step, self._estimates = run.step, estimates
        for member, figures in enumerate(estimates):
            if "no_estimate" not in figures:
                run.report(member, {f"estimate/{key}": figures[key] for key in _LOGGED})

    def summary(self, member: int, finished: bool) -> dict[str, Any]:
        """What goes into `summary.json`."""
        scores = "eval_return_mean", "best_eval_return_mean", "random_return_mean", "eval_cap"
        found = self._estimates[member] if finished and not self.obstacle else None
        reason = self.obstacle or (found or {}).get("no_estimate")
        own = {"estimate": None if reason else found, "no_estimate": reason}
        return dict.fromkeys(scores) | {"capped": 0, "verdict": None} | own

    def state_dict(self) -> dict[str, Any]:
        return {"step": self._step, "estimates": self._estimates}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._step, self._estimates = state["step"], state["estimates"]
