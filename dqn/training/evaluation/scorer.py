"""What one evaluation plays: the present weights, and whoever they are compared with."""

import copy
import dataclasses
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch

from dqn.acting import QFunction
from dqn.envs.batch import Purpose
from dqn.networks.population import Weights
from dqn.training.evaluation.budget import Budget, Protocol, steps_of
from dqn.training.evaluation.calibration import Calibration
from dqn.training.evaluation.cap import Cap
from dqn.training.evaluation.envs import EvaluationEnvs, Play
from dqn.training.evaluation.final import earlier_is_better, final_summary, is_far_behind
from dqn.training.evaluation.players import Greedy, Player, Rule
from dqn.training.evaluation.results import Moments, Scores
from dqn.training.evaluation.verdict import Outcome, is_close, verdict

Figures = dict[str, list[float]]  # TensorBoard tags, with one value per member
Gauge = Callable[[QFunction], Figures]

_DURING, _FRESH = (Purpose.EVALUATION,), (Purpose.FINAL,)


class Ending(NamedTuple):
    """What the verdict needs to know of training."""

    step: int
    total_steps: int
    updates: int
    returns: list[Moments]  # of each member's latest episodes
    judges_values: bool


class Result(NamedTuple):
    """One evaluation, with an entry for each member."""

    scores: list[Scores]
    figures: Figures
    summaries: list[dict[str, Any]] | None = None  # for `summary.json`, at the end


@dataclass
class Scorer:
    """Plays a run's evaluations, and keeps its best weights.

    All evaluations during training play one sequence of instances. At the end, the last weights,
    the best so far, random play and the baseline play another, which has chosen nothing.

    Attributes:
        player: Gives the values of `q_function`, perhaps through a graph.
        task: Stands for the settings that a score depends on. A resume may find them edited.
        best: For each member, its best `weights` with their `step` and `return_mean`.
    """

    envs: EvaluationEnvs
    play: Play
    protocol: Protocol
    budget: Budget
    q_function: QFunction
    player: QFunction
    device: torch.device
    gamma: float
    clip_rewards: bool
    gauges: Sequence[Gauge]
    task: str
    baseline: Rule | None
    best: list[dict[str, Any] | None]
    _random: dict[tuple[int, int], list[Scores]] = field(default_factory=dict)

    def apart(self, q_function: QFunction, play: Play) -> "Scorer":
        """One for `q_function`, whose work leaves this one's `budget` and `best` as they are."""
        own: dict[str, Any] = {"budget": copy.deepcopy(self.budget), "best": list(self.best)}
        return dataclasses.replace(self, play=play, q_function=q_function, player=q_function, **own)

    def copy_with(self, weights: Sequence[Weights]) -> QFunction:
        """A Q-function that has `weights`, one for each member."""
        q_function = copy.deepcopy(self.q_function)
        for name, tensor in q_function.network.network.state_dict().items():
            tensor.copy_(torch.stack([own[name] for own in weights]).view_as(tensor))
        return q_function

    def present(self, member: int, step: int) -> dict[str, Any]:
        return {"step": step, "weights": self.q_function.network.weights(member)}

    def measure(self, episodes: int) -> tuple[list[Scores], Figures]:
        """Play the present weights: on the fresh instances, once training has ended."""
        protocol, final = self.protocol, self.budget.at_the_end
        calibration = Calibration(len(self.best), self.envs.count, self.gamma, self.clip_rewards)
        is_auto = (protocol.final_episodes if final else protocol.episodes) == "auto"
        scores = self.play(
            Greedy(self.player, self.device),
            _FRESH if final else _DURING,
            episodes,
            self.budget.cap,
            protocol.epsilon,
            watch=calibration,
            most_steps=self.budget.total_steps if is_auto else math.inf,
        )
        self.budget.note_greedy_episodes(scores)
        figures = {
            "eval/return": [score.return_mean for score in scores],
            "eval/length": [sum(score.lengths) / len(score.lengths) for score in scores],
            "eval/capped": [score.capped / len(score.lengths) for score in scores],
        }
        for gauge in self.gauges:
            figures |= gauge(self.q_function)
        rows = [self.envs.spec.figures(score.returns, score.infos) for score in scores]
        figures |= {tag: [row[tag] for row in rows] for tag in rows[0]}
        # Self-play's values are those against its own best replies, not against these opponents.
        return scores, figures | ({} if self.envs.of_self_play else calibration.figures())

    def choose_best(self, step: int, episodes: int) -> Result:
        """The evaluation at `step` of training."""
        scores, figures = self.measure(episodes)
        self.budget.spend(scores)
        more = self.budget.episodes(step)
        if more >= 2 * episodes:  # They are shorter than was feared.
            scores, figures = self.measure(more)
            self.budget.spend(scores)
        episodes = len(scores[0].returns)
        if any(best and not self._is_comparable(best, episodes) for best in self.best):
            cap, epsilon = self._cap_as_it_is, self.protocol.epsilon
            again = self.play(self._best_player(), _DURING, episodes, cap, epsilon)
            self.budget.spend(again)
            pairs = zip(self.best, again, strict=True)
            self.best = [best and best | self._scored(score) for best, score in pairs]
        for member, (score, best) in enumerate(zip(scores, self.best, strict=True)):
            # A tie goes to the weights that have trained longer.
            if best is None or Moments.of_gains(score.returns, best["returns"]).mean >= 0:
                self.best[member] = self.present(member, step) | self._scored(score)
        return Result(scores, figures)

    def _is_comparable(self, best: dict[str, Any], episodes: int) -> bool:
        cap = self.budget.cap.steps
        if best["task"] != self.task or 2 * len(best["returns"]) <= episodes:
            return False
        return bool(best["cap"] == cap or (best["cap"] < cap and not best["capped"]))

    def random_play(self, episodes: int) -> list[Scores]:
        """Its scores on the fresh instances. They do not depend on training, so they are kept."""
        # Training starts as random play, so the cap already allows for its episodes.
        cap = self._cap_as_it_is
        if (key := (episodes, cap.steps)) not in self._random:
            self._random[key] = self.play(Player(), _FRESH, episodes, cap, 1)
        return self._random[key]

    def _may_win(self, best: dict[str, Any] | None, final: Scores, step: int) -> bool:
        if best is None or best["step"] >= step:
            return False
        is_known = self._is_comparable(best, 0) and not (best["capped"] or final.cut)
        return not (is_known and is_far_behind(best["returns"], final))

    def _play_the_end(self, ending: Ending) -> tuple[Figures, dict[str, list[Scores]]]:
        """The final weights' figures, and each member's scores of every player, by its name."""
        budget, play, epsilon = self.budget, self.play, self.protocol.epsilon
        budget.reach_the_end()
        has_rival = any(best and best["step"] < ending.step for best in self.best)
        players = 1 + has_rival + bool(self.baseline)

        def against_random(episodes: int) -> tuple[Figures, list[Scores], list[Scores]]:
            finals, figures = self.measure(episodes)
            episodes = budget.episodes_beside(len(finals[0].returns), players)
            return figures, finals, self.random_play(episodes)

        def beside(player: Player, cap: Cap, epsilon: float) -> list[Scores]:
            few = budget.to_try_first(episodes := len(finals[0].returns))
            tried = play(player, _FRESH, few, cap, epsilon)
            more = budget.episodes_beside(episodes, players, tried)
            return play(player, _FRESH, more, cap, epsilon) if more > few else tried

        first = budget.to_try_first(budget.final_episodes(players))
        figures, finals, randoms = against_random(first)
        close = any(map(is_close, finals, randoms, ending.returns))
        more = budget.final_episodes(players, steps_of(finals) + steps_of(randoms), close)
        if more >= 2 * first:
            figures, finals, randoms = against_random(more)
        played = {"final": finals, "random": randoms, "best": finals}
        may_win = [self._may_win(*own, ending.step) for own in zip(self.best, finals, strict=True)]
        if any(may_win):
            rivals = beside(self._best_player(), self._cap_as_it_is, epsilon)
            played["best"] = [(rivals if may else finals)[at] for at, may in enumerate(may_win)]
        if self.baseline:
            budget.cap.scouts = True
            played["baseline"] = beside(self.baseline, budget.cap, 0)
        if any(s.cut and s.cap < budget.cap.steps for row in played.values() for s in row):
            # The baseline raised the cap, and all must be cut alike.
            return self._play_the_end(ending)
        return figures, played

    def judge(self, ending: Ending) -> Result:
        """The final evaluation."""
        figures, played = self._play_the_end(ending)
        unknown, summaries = [math.nan] * len(self.best), []
        for member, best in enumerate(self.best):
            own = {name: row[member] for name, row in played.items()}
            final, random, score = own["final"], own["random"], own["best"]
            if best is None or not earlier_is_better(score, final):
                best, score = self.present(member, ending.step), final
            # With no returns of their own there, they play again if the run is extended.
            self.best[member] = best | self._scored(score) | {"returns": []}
            outcome = Outcome(
                steps=ending.total_steps,
                updates=ending.updates,
                gamma=self.gamma,
                final=final,
                best=score,
                best_step=best["step"],
                random=random,
                training=ending.returns[member],
                predicted=(figures["value/predicted"] if ending.judges_values else unknown)[member],
                obtained=figures.get("value/obtained", unknown)[member],
            )
            summary = final_summary(final, random, own.get("baseline"))
            summaries.append(summary | {"verdict": verdict(outcome)})
        return Result(played["final"], figures, summaries)

    @property
    def _cap_as_it_is(self) -> Cap:
        return dataclasses.replace(self.budget.cap, scouts=False)

    def _best_player(self) -> Greedy:
        return Greedy(self.copy_with([best["weights"] for best in self.best if best]), self.device)

    def _scored(self, score: Scores) -> dict[str, Any]:
        returns = {"return_mean": score.return_mean, "returns": list(score.returns)}
        return returns | {"capped": score.capped, "cap": score.cap, "task": self.task}
