"""The evaluations that go with training: when they are due, what they measure, which was best."""

import copy
import dataclasses
import math
import time
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch

from dqn.acting import QFunction
from dqn.envs import EnvSpec
from dqn.envs.batch import Purpose
from dqn.envs.stepping.generators import loaded_generators, preserved
from dqn.training.callbacks import Callback
from dqn.training.evaluation.budget import Budget, Protocol, steps_of
from dqn.training.evaluation.calibration import Calibration
from dqn.training.evaluation.cap import Cap
from dqn.training.evaluation.envs import EvaluationEnvs
from dqn.training.evaluation.final import earlier_is_better, final_summary
from dqn.training.evaluation.graphed_q import GraphedQ
from dqn.training.evaluation.players import Greedy, Player, Rule
from dqn.training.evaluation.results import Evaluation, Moments, Scores
from dqn.training.evaluation.verdict import Outcome, is_close, verdict
from dqn.training.live_run import LiveRun
from dqn.training.loop import Episode, Loop

Figures = dict[str, list[float]]  # TensorBoard tags, with one value per member
Gauge = Callable[[QFunction], Figures]

_RETURNS_KEPT = 200
_DURING, _FRESH = (Purpose.EVALUATION,), (Purpose.FINAL,)


class Evaluator(Callback):
    """Evaluates now and then and at the end, keeps the best weights, and judges the run.

    All evaluations during training play one sequence of instances. At the end, the last weights,
    the best so far, random play and the baseline play another, which has chosen nothing.

    Attributes:
        best: For each member, its best `weights` with their `step` and `return_mean`.
    """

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
        """`spec` is the env to evaluate on, if that is not the one of training.

        `task` stands for the settings that a score depends on. A resume may find them edited.
        """
        spec = None if spec is loop.envs.spec else spec
        self._loop, self._protocol, self._gauges, self._baseline = loop, protocol, gauges, baseline
        self._gamma, self._clip_rewards, self._task = gamma, clip_rewards, task
        if baseline and loop.playing:  # A fault in it should not wait for the end of the run.
            with preserved(loaded_generators()):
                baseline.start(loop.envs)
                baseline.values(loop.playing.shown(), {0: np.random.default_rng(0)})
        learner, members = loop.learner, loop.learner.network.size
        self.q_function = QFunction(learner.encoder, learner.policy_network.view(noisy=False))
        self._player: QFunction | GraphedQ = self.q_function
        if learner.device.type == "cuda" and not self.q_function.state_size:
            self._player = GraphedQ(self.q_function, loop)
        self.budget = Budget(protocol, loop.clock.total_steps, spec or loop.envs.spec)
        self.envs = EvaluationEnvs(loop, self.budget, spec)
        rule = learner.rule
        self._values_are_returns = spec is None and not (rule.shapes_values or rule.on_policy)
        self.best: list[dict[str, Any] | None] = [None] * members
        self._considered_at = 0  # the last evaluation that was made or left out
        self._evaluated_at = 0  # the last that was made
        self._episode_at = 0  # the last end of a training episode
        self._final: dict[str, Any] = {"step": -1, "members": []}
        self._returns = [deque[float](maxlen=_RETURNS_KEPT) for _ in range(members)]
        self._before: dict[str, Any] | None = None  # the state, while an evaluation is under way

    def on_episode(self, run: LiveRun, episode: Episode) -> None:
        self._episode_at = run.step
        self.budget.note_training_episode(episode.length)
        self._returns[episode.member].append(episode.total_reward)

    def on_tick(self, run: LiveRun) -> None:
        period = self.budget.period
        if period and run.step // period > self._considered_at // period and not run.finished:
            if (episodes := self.budget.episodes(run.step)) and not self._too_soon(run.step):
                self._evaluate(run, lambda: self._choose_best(run.step, episodes))
            self._considered_at = run.step

    on_start = on_tick  # An evaluation that was interrupted is still due.

    def _too_soon(self, step: int) -> bool:
        """Borrowing cuts episodes short. Until one ends by itself, the gaps double to let it."""
        last, envs = self._evaluated_at, self._loop.envs
        waits = self._episode_at <= last and step < 2 * last + self.budget.period
        waits |= step < last + envs.spec.uncut_ticks * envs.per_seed
        return waits and self.envs.cuts_episodes and self.budget.may_skip

    def on_training_end(self, run: LiveRun) -> None:
        if not self.done:
            self._evaluate(run, lambda: self._judge(run))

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

    def measure(self, episodes: int) -> tuple[list[Scores], Figures]:
        """Play the present weights: on the fresh instances, once training has ended."""
        protocol, loop, final = self._protocol, self._loop, self.budget.at_the_end
        calibration = Calibration(len(self.best), self.envs.count, self._gamma, self._clip_rewards)
        is_auto = (protocol.final_episodes if final else protocol.episodes) == "auto"
        scores = self.envs.play(
            Greedy(self._player, loop.learner.device),
            _FRESH if final else _DURING,
            episodes,
            self.budget.cap,
            protocol.epsilon,
            calibration,
            loop.clock.total_steps if is_auto else math.inf,
        )
        self.budget.note_greedy_episodes(scores)
        figures = {
            "eval/return": [score.return_mean for score in scores],
            "eval/length": [sum(score.lengths) / len(score.lengths) for score in scores],
            "eval/capped": [score.capped / len(score.lengths) for score in scores],
        }
        for gauge in self._gauges:
            figures |= gauge(self.q_function)
        rows = [self.envs.spec.figures(score.returns, score.infos) for score in scores]
        figures |= {tag: [row[tag] for row in rows] for tag in rows[0]}
        # Self-play's values are those against its own best replies, not against these opponents.
        return scores, figures | ({} if loop.envs.spaces.two_player else calibration.figures())

    def _evaluate(self, run: LiveRun, work: Callable[[], tuple[list[Scores], Figures]]) -> None:
        self._loop.check_weights()
        started, step, final = time.monotonic(), run.step, run.finished
        self._before = self.state_dict()  # A resume repeats an interrupted evaluation from here.
        scores, figures = work()
        self._before, self._considered_at, self._evaluated_at = None, step, step
        seconds = time.monotonic() - started
        for member, score in enumerate(scores):
            told = Evaluation(**vars(score), step=step, member=member, final=final, seconds=seconds)
            own = {tag: row[member] for tag, row in figures.items() if not math.isnan(row[member])}
            if score.cut and self._protocol.max_steps == "auto":
                own["eval/return_cut"] = own.pop("eval/return")
            run.report(member, own, told)

    def _choose_best(self, step: int, episodes: int) -> tuple[list[Scores], Figures]:
        scores, figures = self.measure(episodes)
        self.budget.spend(scores)
        if (
            more := self.budget.episodes(step)
        ) >= 2 * episodes:  # They are shorter than was feared.
            scores, figures = self.measure(more)
            self.budget.spend(scores)
        episodes = len(scores[0].returns)
        if any(best and not self._is_comparable(best, episodes) for best in self.best):
            cap, epsilon = self._cap_as_it_is, self._protocol.epsilon
            again = self.envs.play(self._best_player(), _DURING, episodes, cap, epsilon)
            self.budget.spend(again)
            pairs = zip(self.best, again, strict=True)
            self.best = [best and best | self._scored(score) for best, score in pairs]
        for member, (score, best) in enumerate(zip(scores, self.best, strict=True)):
            # A tie goes to the weights that have trained longer.
            if best is None or Moments.of_gains(score.returns, best["returns"]).mean >= 0:
                self.best[member] = self._present(member) | self._scored(score)
        return scores, figures

    def _is_comparable(self, best: dict[str, Any], episodes: int) -> bool:
        cap = self.budget.cap.steps
        if best["task"] != self._task or 2 * len(best["returns"]) <= episodes:
            return False
        return bool(best["cap"] == cap or (best["cap"] < cap and not best["capped"]))

    def _play_the_end(self) -> tuple[Figures, dict[str, list[Scores]]]:
        """The final weights' figures, and each member's scores of every player, by its name."""
        budget, play, epsilon = self.budget, self.envs.play, self._protocol.epsilon
        budget.reach_the_end()
        has_rival = any(best and best["step"] < self._loop.clock.steps for best in self.best)
        players = 1 + has_rival + bool(self._baseline)

        def against_random(episodes: int) -> tuple[Figures, list[Scores], list[Scores]]:
            finals, figures = self.measure(episodes)
            episodes = budget.episodes_beside(len(finals[0].returns), players)
            # Training starts as random play, so the cap already allows for its episodes.
            return figures, finals, play(Player(), _FRESH, episodes, self._cap_as_it_is, 1)

        def beside(player: Player, cap: Cap, epsilon: float) -> list[Scores]:
            few = budget.to_try_first(episodes := len(finals[0].returns))
            tried = play(player, _FRESH, few, cap, epsilon)
            more = budget.episodes_beside(episodes, players, tried)
            return play(player, _FRESH, more, cap, epsilon) if more > few else tried

        first = budget.to_try_first(budget.final_episodes(players))
        figures, finals, randoms = against_random(first)
        close = any(map(is_close, finals, randoms, map(Moments.of, self._returns)))
        more = budget.final_episodes(players, steps_of(finals) + steps_of(randoms), close)
        if more >= 2 * first:
            figures, finals, randoms = against_random(more)
        played = {"final": finals, "random": randoms, "best": finals}
        if has_rival:
            played["best"] = beside(self._best_player(), self._cap_as_it_is, epsilon)
        if self._baseline:
            budget.cap.scouts = True
            played["baseline"] = beside(self._baseline, budget.cap, 0)
        if any(s.cut and s.cap < budget.cap.steps for row in played.values() for s in row):
            return self._play_the_end()  # The baseline raised the cap, and all must be cut alike.
        return figures, played

    def _judge(self, run: LiveRun) -> tuple[list[Scores], Figures]:
        figures, played = self._play_the_end()
        # A good policy comes long before right values, and a stop says that it is good enough.
        judges_values = self._values_are_returns and not run.stopped_by
        unknown, summaries = [math.nan] * len(self.best), []
        for member, best in enumerate(self.best):
            own = {name: row[member] for name, row in played.items()}
            final, random, score = own["final"], own["random"], own["best"]
            if best is None or not earlier_is_better(score, final):
                best, score = self._present(member), final
            # With no returns of their own there, they play again if the run is extended.
            self.best[member] = best | self._scored(score) | {"returns": []}
            outcome = Outcome(
                steps=run.total_steps,
                updates=run.updates,
                gamma=self._gamma,
                final=final,
                best=score,
                best_step=best["step"],
                random=random,
                training=Moments.of(self._returns[member]),
                predicted=(figures["value/predicted"] if judges_values else unknown)[member],
                obtained=figures.get("value/obtained", unknown)[member],
            )
            summary = final_summary(final, random, own.get("baseline"))
            summaries.append(summary | {"verdict": verdict(outcome)})
        self._final = {"step": run.step, "members": summaries}
        return played["final"], figures

    @property
    def _cap_as_it_is(self) -> Cap:
        return dataclasses.replace(self.budget.cap, scouts=False)

    def _best_player(self) -> Greedy:
        q_function, weights = copy.deepcopy(self.q_function), [b["weights"] for b in self.best if b]
        for name, tensor in q_function.network.network.state_dict().items():
            tensor.copy_(torch.stack([own[name] for own in weights]).view_as(tensor))
        return Greedy(q_function, self._loop.learner.device)

    def _present(self, member: int) -> dict[str, Any]:
        return {
            "step": self._loop.clock.steps,
            "weights": self._loop.learner.policy_network.weights(member),
        }

    def _scored(self, score: Scores) -> dict[str, Any]:
        returns = {"return_mean": score.return_mean, "returns": list(score.returns)}
        return returns | {"capped": score.capped, "cap": score.cap, "task": self._task}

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
        self.best = list(state["best"])
        for kept, returns in zip(self._returns, state["returns"], strict=True):
            kept.extend(returns)
        self.budget.load_state_dict(state["budget"])
