"""The evaluations that go with training: when they are due, what they measure, which was best."""

import copy
import math
import time
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any

import torch

from dqn.envs import EnvSpec
from dqn.envs.batch import Purpose
from dqn.networks import QFunction
from dqn.training.callbacks import Callback
from dqn.training.evaluation.budget import EPISODES, Budget, Protocol
from dqn.training.evaluation.calibration import Calibration
from dqn.training.evaluation.envs import EvaluationEnvs
from dqn.training.evaluation.graphed_q import GraphedQ
from dqn.training.evaluation.results import Evaluation, Scores
from dqn.training.evaluation.verdict import Outcome, Sample, is_close, verdict
from dqn.training.live_run import LiveRun
from dqn.training.loop import Episode, Loop

Figures = dict[str, list[float]]  # TensorBoard tags, with one value per member
Gauge = Callable[[QFunction], Figures]

_RETURNS_KEPT = 200
_MOST_ADDED_EPISODES = 1000


class Evaluator(Callback):
    """Evaluates now and then and at the end, keeps the best weights, and judges the run.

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
    ) -> None:
        """`spec` is the env to evaluate on, if that is not the one of training.

        `task` stands for the settings that a score depends on. A resume may find them edited.
        """
        spec = None if spec is loop.envs.spec else spec
        self._loop, self._protocol, self._gauges = loop, protocol, gauges
        self._gamma, self._clip_rewards, self._task = gamma, clip_rewards, task
        learner, members = loop.learner, loop.learner.network.size
        self.q_function = QFunction(learner.encoder, learner.network.view(noisy=False))
        self._player: QFunction | GraphedQ = self.q_function
        if learner.device.type == "cuda" and not self.q_function.state_size:
            self._player = GraphedQ(self.q_function, loop)
        self.budget = Budget(protocol, loop.clock.total_steps, spec or loop.envs.spec)
        self.envs = EvaluationEnvs(loop, self.budget, spec)
        rule = getattr(learner, "rule", None)
        self._values_are_returns = spec is None and not (
            getattr(rule, "shapes_values", False) or getattr(rule, "on_policy", False)
        )
        self.best: list[dict[str, Any] | None] = [None] * members
        self._considered_at = 0  # the last evaluation that was made or left out
        self._episode_at = 0  # the last end of a training episode
        self._latest: dict[str, Any] = {"step": -1, "members": []}
        self._judged: dict[str, Any] = {"step": -1, "members": []}
        self._returns = [deque[float](maxlen=_RETURNS_KEPT) for _ in range(members)]

    def on_episode(self, run: LiveRun, episode: Episode) -> None:
        self._episode_at = run.step
        self.budget.note_training_episode(episode.length)
        self._returns[episode.member].append(episode.total_reward)

    def on_tick(self, run: LiveRun) -> None:
        period = self.budget.period
        if period and run.step // period > self._considered_at // period and not run.finished:
            if (episodes := self.budget.episodes(run.step)) and not self._too_soon(run.step):
                if self.budget.wants_a_probe:
                    few = self.budget.in_whole_rounds(min(episodes, EPISODES)) or episodes
                    self._spend(self.measure(few)[0], greedy=True)
                self._evaluate(run, self.budget.episodes(run.step) or episodes)
            self._considered_at = run.step

    on_start = on_tick  # An evaluation that was interrupted is still due.

    def _too_soon(self, step: int) -> bool:
        """Borrowing cuts episodes short. Until one ends by itself, the gaps double to let it."""
        last = max(0, self._latest["step"])
        waits = self.envs.cuts_episodes and self.budget.may_skip and self._episode_at <= last
        return waits and step < 2 * last + self.budget.period

    def on_training_end(self, run: LiveRun) -> None:
        if self.done:
            return
        # An evaluation that stopped the run is its last, unless more episodes were asked for.
        latest, asked = self._latest, self._protocol.final_episodes
        enough = asked if isinstance(asked, int) else 1
        if latest["step"] != run.step or len(latest["members"][0]["returns"]) < enough:
            self._evaluate(run, self.budget.final_episodes())
        self._judge(run)

    @property
    def done(self) -> bool:
        """Whether the present weights have had the final evaluation."""
        return self._judged["step"] == self._loop.clock.steps

    def summary(self, member: int, finished: bool) -> dict[str, Any]:
        """The scores that go into `summary.json`."""
        latest = self._latest["members"][member] if self._latest["members"] else {}
        judged, best = self._judged["members"][member] if finished else {}, self.best[member]
        return {
            "eval_return_mean": Sample.of(latest["returns"]).mean if finished else None,
            "best_eval_return_mean": best and best["return_mean"],
            "random_return_mean": judged.get("random_return_mean"),
            "eval_cap": self.budget.cap,
            "capped": latest.get("capped", 0),
            "verdict": judged.get("verdict"),
        }

    def measure(self, episodes: int) -> tuple[list[Scores], Figures]:
        """Play the present weights, and leave no trace of it."""
        members, stream = len(self.best), (Purpose.EVALUATION, self._loop.clock.steps)
        calibration = Calibration(members, self.envs.count, self._gamma, self._clip_rewards)
        epsilon = self._protocol.epsilon
        scores = self.envs.play(self._player, stream, episodes, epsilon, calibration)
        figures = {
            "eval/return": [score.return_mean for score in scores],
            "eval/length": [sum(score.lengths) / len(score.lengths) for score in scores],
        }
        for gauge in self._gauges:
            figures |= gauge(self.q_function)
        if own := getattr(self.envs.spec, "figures", None):
            rows = [own(score.returns, score.infos) for score in scores]
            figures |= {tag: [row[tag] for row in rows] for tag in rows[0]}
        # Self-play's values are those against its own best replies, not against these opponents.
        return scores, figures | (
            {} if self._loop.envs.spaces.two_player else calibration.figures()
        )

    def _evaluate(self, run: LiveRun, episodes: int) -> None:
        self._loop.check_weights()
        started, step, final = time.monotonic(), run.step, run.finished
        self._make_best_comparable()
        scores, figures = self.measure(episodes)
        self._spend(scores, greedy=True)
        own = [{tag: row[member] for tag, row in figures.items()} for member in range(len(scores))]
        members = [
            {"returns": list(score.returns), "capped": score.capped, "figures": scalars}
            for score, scalars in zip(scores, own, strict=True)
        ]
        self._considered_at, self._latest = step, {"step": step, "members": members}
        for member, (score, best) in enumerate(zip(scores, self.best, strict=True)):
            # A tie goes to the weights that have trained longer.
            if best is None or best["step"] == step or score.return_mean >= best["return_mean"]:
                weights = self._loop.learner.network.weights(member)
                self.best[member] = {"step": step, "weights": weights} | self._scored(score)
        seconds = time.monotonic() - started
        for member, score in enumerate(scores):
            told = Evaluation(**vars(score), step=step, member=member, final=final, seconds=seconds)
            scalars = {tag: value for tag, value in own[member].items() if not math.isnan(value)}
            run.report(member, scalars, told)

    def _scored(self, score: Scores) -> dict[str, Any]:
        return {"return_mean": score.return_mean, "returns": list(score.returns)} | self._conditions

    @property
    def _conditions(self) -> dict[str, Any]:
        return {"cap": self.budget.cap, "task": self._task}

    def _spend(self, scores: list[Scores], greedy: bool = False) -> None:
        capped = greedy and any(score.capped for score in scores)
        self.budget.spend([score.lengths for score in scores], capped, greedy)

    def _make_best_comparable(self) -> None:
        """The best weights play again if they were scored under another cap, or on another task."""
        bests = [best for best in self.best if best]
        if all(self._conditions.items() <= best.items() for best in bests):
            return
        q_function = copy.deepcopy(self.q_function)
        for name, tensor in q_function.network.network.state_dict().items():
            tensor.copy_(torch.stack([best["weights"][name] for best in bests]).view_as(tensor))
        stream = Purpose.EVALUATION, bests[0]["step"]
        episodes = len(bests[0]["returns"]) or min(self.budget.most, self.budget.final_episodes())
        scores = self.envs.play(q_function, stream, episodes, self._protocol.epsilon)
        for best, score in zip(bests, scores, strict=True):
            best |= self._scored(score)

    def _judge(self, run: LiveRun) -> None:
        latest, judged = self._latest["members"], []
        # A good policy comes long before right values, and a stop says that it is good enough.
        judges_values = self._values_are_returns and not run.stopped_by
        finals, randoms = self._against_random([member["returns"] for member in latest])
        for member, best in enumerate(self.best):
            assert best is not None
            figures = latest[member]["figures"]
            outcome = Outcome(
                steps=run.total_steps,
                updates=run.updates,
                gamma=self._gamma,
                final=finals[member],
                best=finals[member] if best["step"] == run.step else Sample.of(best["returns"]),
                best_step=best["step"],
                random=randoms[member],
                training=Sample.of(self._returns[member]),
                length=figures["eval/length"],
                value_episodes=len(latest[member]["returns"]),
                predicted=figures["value/predicted"] if judges_values else math.nan,
                obtained=figures.get("value/obtained", math.nan),
            )
            judged.append({"random_return_mean": outcome.random.mean, "verdict": verdict(outcome)})
        self._judged = {"step": run.step, "members": judged}

    def _against_random(self, returns: list[list[float]]) -> tuple[list[Sample], list[Sample]]:
        """Each member's returns, and random play's. A close call gets what the budget has left."""
        actions, budget = self._loop.envs.spaces.actions.count, self.budget

        def indifferent(stacks: tuple[torch.Tensor, ...]) -> torch.Tensor:
            return torch.zeros(len(stacks[0]), actions)

        episodes = budget.random_episodes(max(len(returns[0]), budget.most_final // 2))
        random = self.envs.play(indifferent, (Purpose.VERDICT, 0), episodes, 1.0)
        finals, randoms = list(map(Sample.of, returns)), [Sample.of(r.returns) for r in random]
        pair = max(member["figures"]["eval/length"] for member in self._latest["members"])
        pair += max(sum(score.lengths) for score in random) / episodes
        left = budget.left - max(sum(score.lengths) for score in random)
        added = budget.in_whole_rounds(min(_MOST_ADDED_EPISODES, int(left // pair)))
        trainings = map(Sample.of, self._returns)
        if added > 0 and any(map(is_close, finals, randoms, trainings)):
            epsilon = self._protocol.epsilon
            ours = self.envs.play(self._player, (Purpose.VERDICT, 1), added, epsilon)
            theirs = self.envs.play(indifferent, (Purpose.VERDICT, 2), added, 1.0)
            finals = [Sample.of(a + b.returns) for a, b in zip(returns, ours, strict=True)]
            randoms = [
                Sample.of(a.returns + b.returns) for a, b in zip(random, theirs, strict=True)
            ]
        return finals, randoms

    def close(self) -> None:
        self.envs.close()

    def state_dict(self) -> dict[str, Any]:
        return {
            "considered_at": self._considered_at,
            "episode_at": self._episode_at,
            "latest": self._latest,
            "judged": self._judged,
            "best": self.best,
            "returns": [list(returns) for returns in self._returns],
            "budget": self.budget.state_dict(),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._considered_at, self.best = state["considered_at"], state["best"]
        self._episode_at = state["episode_at"]
        self._latest, self._judged = state["latest"], state["judged"]
        for kept, returns in zip(self._returns, state["returns"], strict=True):
            kept.extend(returns)
        self.budget.load_state_dict(state["budget"])
