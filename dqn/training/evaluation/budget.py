"""How many episodes a run's evaluations play. Only settings and counts decide, never time.

A number in the settings is honoured. With `auto`, evaluation takes a share of `total_steps`.
"""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from dqn.common.duration import Duration
from dqn.envs import EnvSpec
from dqn.training.evaluation.cap import LEAST_REACH, Cap
from dqn.training.evaluation.results import Scores

EPISODES, FINAL_EPISODES = 10, 20  # the most that `auto` plays, times a spec's `episodes_factor`
_FINAL_OF_A_LONG_RUN = 100
_FINAL_OF_A_CLOSE_CALL = 1000
# Shares of total_steps. The end may also use what the evaluations before it have left.
_DURING, _FINAL = 0.2, 0.4
_LENGTHS_KEPT = 100


@dataclass(frozen=True)
class Protocol:
    """The keys under `eval`."""

    every: float | str  # 0 for the final evaluation only
    episodes: int | str
    final_episodes: int | str
    num_envs: int
    epsilon: float
    max_steps: int | str


class Budget:
    """Numbers of episodes, from the lengths of earlier ones."""

    def __init__(self, protocol: Protocol, total_steps: int, spec: EnvSpec) -> None:
        self._protocol, self.total_steps = protocol, total_steps
        every = Duration(protocol.every)
        self.period = every.steps(total_steps)
        self.may_skip = every.is_share  # A number of steps is honoured.
        self.cap = Cap.of(protocol.max_steps, spec, total_steps)
        self.at_the_end, self._reach = False, self.cap.reach
        # The scores during training are worth less of a wait.
        self.cap.reach = min(self._reach // 2, LEAST_REACH)
        factor, self._cases = spec.episodes_factor, spec.cases
        self._reset_steps = spec.reset_steps
        self._most = factor * EPISODES
        self._most_final = max(
            factor * FINAL_EPISODES, min(_FINAL_OF_A_LONG_RUN, total_steps // 1000)
        )
        self._spent, self._episodes = 0, 0  # during training; in its last evaluation
        self._greedy_length = 0.0  # the mean in the last evaluation
        self._first_lengths: list[int] = []  # of training, which starts as random play
        self._latest_lengths: deque[int] = deque(maxlen=_LENGTHS_KEPT)

    def envs(self, in_training: int) -> int:
        """How many envs are worth making for each seed."""
        protocol = self._protocol
        counts = [n for n in (protocol.episodes, protocol.final_episodes) if isinstance(n, int)]
        if len(counts) < 2:  # A short run suggests a simulator that is costly to start too.
            counts.append(min(self._most_final, max(in_training, self.total_steps // 1000)))
        return min(protocol.num_envs, max(counts))

    def episodes(self, step: int) -> int:
        """For the evaluation that is due at `step`. With 0, it is left out."""
        if isinstance(self._protocol.episodes, int):
            return self._protocol.episodes
        length, earned = self._length, _DURING * step - self._spent
        room = (_DURING * self.total_steps - self._spent) / length
        if self.may_skip and (earned < 0 or room < 1):
            return 0
        # Until it has been seen to end its episodes, a greedy policy may well go round in circles.
        if not self._greedy_length and self._most * self.cap.steps > self.total_steps:
            return self._cases
        episodes = self._in_rounds(min(self._most, earned / length))
        # Means over the same instances make a curve that can be read, so the number seldom changes.
        steady = episodes / 2 < self._episodes < 2 * episodes and self._episodes <= room
        return self._episodes if steady else episodes

    def reach_the_end(self) -> None:
        """The final weights get the whole wait, even if earlier ones went round in circles."""
        self.at_the_end, self.cap.reach, self.cap.scouts = True, self._reach, True

    def final_episodes(self, players: int, used: int = 0, close: bool = False) -> int:
        """For each of `players` at the end. Two at least, so that there is a standard error.

        Args:
            players: How many play beside random play.
            used: The steps that the end has taken already.
            close: Whether the comparison with random play needs many episodes.
        """
        if isinstance(self._protocol.final_episodes, int):
            return self._protocol.final_episodes
        most = max(self._most_final, _FINAL_OF_A_CLOSE_CALL if close else 0)
        each = players * self._length + min(self._random_length, 2 * self._length)
        each += (players + 1) * self._reset_steps  # Every episode has a seed of its own.
        episodes, at_once = min(most, (self._left - used) / each), self._protocol.num_envs
        if episodes > at_once:  # A few more would take as long as a whole batch of them.
            episodes -= episodes % at_once
        return self._in_rounds(max(2, episodes))

    def to_try_first(self, episodes: int) -> int:
        """Of the final `episodes`: only a few, if all would be too many for a player that loops."""
        is_auto = self._protocol.final_episodes == "auto"
        is_risky = is_auto and episodes * self.cap.steps > self.total_steps
        return min(episodes, self._in_rounds(2)) if is_risky else episodes

    def episodes_beside(
        self, episodes: int, players: int, tried: list[Scores] | None = None
    ) -> int:
        """The agent's final `episodes`, unless another player would take far longer over them.

        `tried` are some of that player's episodes. With none, it is random play.
        """
        length = steps_of(tried) / len(tried[0].lengths) if tried else self._random_length
        steps = episodes * self._length
        affordable = max(self._left - players * steps, 2 * steps) / length
        return min(episodes, self._in_rounds(max(2, round(affordable))))

    def _in_rounds(self, episodes: float) -> int:
        """Rounded down, so that the env's cases, such as a game's two sides, count alike."""
        return max(1, int(episodes // self._cases)) * self._cases

    @property
    def _left(self) -> float:
        return _FINAL * self.total_steps + max(0, _DURING * self.total_steps - self._spent)

    @property
    def _length(self) -> float:
        """What the next episode can be expected to take."""
        cap = self.cap.steps
        return min(cap, max(self._greedy_length, _mean(self._latest_lengths)) or cap)

    @property
    def _random_length(self) -> float:
        return min(self.cap.steps, _mean(self._first_lengths) or self._length)

    def note_training_episode(self, length: int) -> None:
        self.cap.allow(length)
        self._latest_lengths.append(length)
        if len(self._first_lengths) < _LENGTHS_KEPT:
            self._first_lengths.append(length)

    def note_greedy_episodes(self, scores: list[Scores]) -> None:
        """The seeds play together, so the slowest counts."""
        self._greedy_length = max(_mean(score.lengths) for score in scores)

    def spend(self, scores: list[Scores]) -> None:
        """Count an evaluation during training."""
        self._spent, self._episodes = self._spent + steps_of(scores), len(scores[0].lengths)

    def describe(self, where: str = "") -> str:
        """For the lines shown at the start."""
        episodes, final, cap = self._protocol.episodes, self._protocol.final_episodes, self.cap
        text = f"{final} episodes at the end"
        if final == "auto":
            text = f"up to {self._most_final:,} episodes at the end, or more for a close call,"
        if self.period:
            count = f"up to {self._most:,}" if episodes == "auto" else episodes
            text += f" and {count} every {self.period:,} steps"
        text = text.removesuffix(",") + where
        if final == "auto" and (episodes == "auto" or not self.period):
            text += f", on a budget of {(_DURING + _FINAL) * self.total_steps:,.0f} steps"
        if cap.steps < self._reach:
            return f"{text}; those that do not end are cut at {cap.steps:,} steps"
        return f"{text}; episodes last at most {cap.steps:,} steps"

    def describe_steps(self, has_baseline: bool) -> str:
        """What all of a run's evaluations take, for the lines shown at the start."""
        episodes, final = self._protocol.episodes, self._protocol.final_episodes
        # At the end, the last weights, the best ones and random play all play.
        count = (3 + has_baseline) * (final if isinstance(final, int) else 2)
        share = 0 if isinstance(final, int) else _FINAL + _DURING * (episodes == "auto")
        if self.period and isinstance(episodes, int):
            count += self.total_steps // self.period * episodes
        elif self.period and not share:
            share = _DURING
        played = f"{count:,} episodes of up to {max(self.cap.steps, self._reach):,} steps"
        if not share:
            return played
        link = "or more to finish" if final == episodes == "auto" else "and"
        return f"about {share * self.total_steps:,.0f} steps, {link} {played}"

    def state_dict(self) -> dict[str, Any]:
        return {
            "cap": self.cap.steps,
            "scouts": self.cap.scouts,
            "spent": self._spent,
            "episodes": self._episodes,
            "greedy_length": self._greedy_length,
            "first_lengths": self._first_lengths,
            "latest_lengths": list(self._latest_lengths),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.cap.restore(state["cap"])
        self.cap.scouts = state["scouts"]
        self._spent, self._episodes = state["spent"], state["episodes"]
        self._greedy_length, self._first_lengths = state["greedy_length"], state["first_lengths"]
        self._latest_lengths.extend(state["latest_lengths"])


def steps_of(scores: list[Scores]) -> int:
    """What an evaluation took. The seeds play together, so the slowest counts."""
    return max(sum(score.lengths) for score in scores)


def _mean(lengths: Sequence[int]) -> float:
    return sum(lengths) / len(lengths) if lengths else 0.0
