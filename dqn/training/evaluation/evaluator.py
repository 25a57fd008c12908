"""The evaluations that go with training: when they are due, and who hears of them."""

import math
import time
from collections import deque
from collections.abc import Sequence
from typing import Any

import numpy as np

from dqn.acting import QFunction
from dqn.envs import EnvSpec
from dqn.envs.stepping.generators import loaded_generators, preserved
from dqn.training.callbacks import Callback
from dqn.training.evaluation.budget import Budget, Protocol
from dqn.training.evaluation.envs import EvaluationEnvs
from dqn.training.evaluation.graphed_q import GraphedQ
from dqn.training.evaluation.players import Rule
from dqn.training.evaluation.results import Evaluation, Moments
from dqn.training.evaluation.scorer import Ending, Gauge, Result, Scorer
from dqn.training.live_run import LiveRun
from dqn.training.loop import Episode, Loop

_RETURNS_KEPT = 200


class Evaluator(Callback):
    """Evaluates now and then and at the end, keeps the best weights, and judges the run."""

    def __init__(
        self,
        loop: Loop,
        protocol: Protocol,
        gamma: float,
        clip_rewards: bool = False,
        gauges: Sequence[Gauge] = (),
        spec: EnvSpec | None = None,
        task: str = "",
        baseline: Rule | None = None,
    ) -> None:
        """`spec` is the env to evaluate on, if that is not the one of training."""
        spec = None if spec is loop.envs.spec else spec
        if baseline and loop.playing:  # A fault in it should not wait for the end of the run.
            with preserved(loaded_generators()):
                baseline.start(loop.envs)
                baseline.values(loop.playing.shown(), {0: np.random.default_rng(0)})
        self._loop, learner, members = loop, loop.learner, loop.learner.network.size
        self.q_function = QFunction(learner.encoder, learner.policy_network.view(noisy=False))
        as_graph = learner.device.type == "cuda" and not self.q_function.state_size
        budget = Budget(protocol, loop.clock.total_steps, spec or loop.envs.spec)
        self.envs = EvaluationEnvs(loop, budget, spec)
        self.scorer = Scorer(
            self.envs,
            self.envs.play,
            protocol,
            budget,
            self.q_function,
            GraphedQ(self.q_function, loop) if as_graph else self.q_function,
            learner.device,
            gamma,
            clip_rewards,
            gauges,
            task,
            baseline,
            [None] * members,
        )
        rule = learner.rule
        self._values_are_returns = spec is None and not (rule.shapes_values or rule.on_policy)
        self._considered_at = 0  # the last evaluation that was made or left out
        self._evaluated_at = 0  # the last that was made
        self._episode_at = 0  # the last end of a training episode
        self._final: dict[str, Any] = {"step": -1, "members": []}
        self._returns = [deque[float](maxlen=_RETURNS_KEPT) for _ in range(members)]
        self._before: dict[str, Any] | None = None  # the state, while an evaluation is under way

    @property
    def budget(self) -> Budget:
        return self.scorer.budget

    @property
    def best(self) -> list[dict[str, Any] | None]:
        """For each member, its best `weights` with their `step` and `return_mean`."""
        return self.scorer.best

    def on_start(self, run: LiveRun) -> None:
        self.on_tick(run)  # An evaluation that was interrupted is still due.

    def on_episode(self, run: LiveRun, episode: Episode) -> None:
        self._episode_at = run.step
        self._note_length(episode.length)
        self._returns[episode.member].append(episode.total_reward)

    def _note_length(self, length: int) -> None:
        self.budget.note_training_episode(length)

    def on_tick(self, run: LiveRun) -> None:
        if self._is_due(run):
            if (episodes := self.budget.episodes(run.step)) and not self._too_soon(run.step):
                self._evaluate(run, episodes)
            self._considered_at = run.step

    def _is_due(self, run: LiveRun) -> bool:
        period = self.budget.period
        is_due = bool(period) and run.step // period > self._considered_at // period
        return is_due and not run.finished

    def _too_soon(self, step: int) -> bool:
        """Borrowing cuts episodes short. Until one ends by itself, the gaps double to let it."""
        last, envs = self._evaluated_at, self._loop.envs
        waits = self._episode_at <= last and step < 2 * last + self.budget.period
        waits |= step < last + envs.spec.uncut_ticks * envs.per_seed
        return waits and self.envs.cuts_episodes and self.budget.may_skip

    def on_training_end(self, run: LiveRun) -> None:
        if not self.done:
            self._evaluate(run)

    @property
    def done(self) -> bool:
        """Whether the present weights have had the final evaluation."""
        return self._final["step"] == self._loop.clock.steps

    def summary(self, member: int, finished: bool) -> dict[str, Any]:
        """The scores that go into `summary.json`."""
        best = self.best[member] or {}
        return {
            "eval_return_mean": None,
            "best_eval_return_mean": best.get("return_mean"),
            "best_step": best.get("step"),
            "best_capped": best.get("capped", 0),
            "random_return_mean": None,
            "eval_cap": self.budget.cap.steps,
            "capped": 0,
            "verdict": None,
        } | (self._final["members"][member] if finished else {})

    def _evaluate(self, run: LiveRun, episodes: int | None = None) -> None:
        """With no number of `episodes`, it is the final evaluation."""
        self._loop.check_weights()
        started = time.monotonic()
        self._before = self.state_dict()  # A resume repeats an interrupted evaluation from here.
        if episodes is None:
            result = self.scorer.judge(self._ending(run))
        else:
            result = self.scorer.choose_best(run.step, episodes)
        self._before = None
        self._report(run, run.step, result, time.monotonic() - started)

    def _ending(self, run: LiveRun) -> Ending:
        # A good policy comes long before right values, and a stop says that it is good enough.
        judges_values = self._values_are_returns and not run.stopped_by
        returns = [Moments.of(own) for own in self._returns]
        return Ending(run.step, run.total_steps, run.updates, returns, judges_values)

    def _report(self, run: LiveRun, step: int, result: Result, seconds: float) -> None:
        self._considered_at = self._evaluated_at = step
        if final := result.summaries is not None:
            self._final = {"step": step, "members": result.summaries}
        for member, score in enumerate(result.scores):
            told = Evaluation(**vars(score), step=step, member=member, final=final, seconds=seconds)
            own = {tag: row[member] for tag, row in result.figures.items()}
            own = {tag: value for tag, value in own.items() if not math.isnan(value)}
            if score.cut and self.scorer.protocol.max_steps == "auto":
                own["eval/return_cut"] = own.pop("eval/return")
            run.report(member, own, told)

    def close(self) -> None:
        self.envs.close()

    def state_dict(self) -> dict[str, Any]:
        return self._before or {
            "considered_at": self._considered_at,
            "evaluated_at": self._evaluated_at,
            "episode_at": self._episode_at,
            "final": self._final,
            "best": list(self.best),
            "returns": [list(returns) for returns in self._returns],
            "budget": self.budget.state_dict(),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._considered_at, self._evaluated_at = state["considered_at"], state["evaluated_at"]
        self._episode_at, self._final = state["episode_at"], state["final"]
        self.scorer.best = list(state["best"])
        for kept, returns in zip(self._returns, state["returns"], strict=True):
            kept.extend(returns)
        self.budget.load_state_dict(state["budget"])
