"""The length and number of evaluation's episodes. Only settings and counts decide, never time.

A number in the settings is honoured. With `auto`, evaluation takes a share of `total_steps`.
"""

from collections import deque
from dataclasses import dataclass
from typing import Any

from dqn.common.duration import Duration

EPISODES, FINAL_EPISODES = 10, 20  # the most that `auto` plays, times a spec's `episodes_factor`
# Shares of total_steps. The end may also use what the evaluations before it have left.
_DURING, _FINAL, _RANDOM = 0.2, 0.3, 0.1
_WHOLE = _DURING + _FINAL + _RANDOM
_LEAST_CAP, _MOST_CAP = 1000, 10_000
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


def episode_cap(max_steps: int | str, total_steps: int, spec: object) -> int:
    """The step at which an episode of evaluation is stopped.

    Args:
        max_steps: `eval.max_steps`, a number or "auto".
        total_steps: The length of the run. A trial run has a low cap, so that it ends quickly.
        spec: The env. If it has a `max_episode_steps`, its episodes are worth playing out.
    """
    if isinstance(max_steps, int):
        return max_steps
    if limit := getattr(spec, "max_episode_steps", None):
        return max(_LEAST_CAP, min(limit, total_steps // 3))
    return max(_LEAST_CAP, min(_MOST_CAP, total_steps // 20))


class Budget:
    """The number of episodes is fixed before they are played, so their lengths cannot bias it."""

    def __init__(self, protocol: Protocol, total_steps: int, spec: object) -> None:
        self._protocol, self._total = protocol, total_steps
        every = Duration(protocol.every)
        self.period = every.steps(total_steps)
        self.may_skip = every.is_share  # A number of steps is honoured.
        self.cap = episode_cap(protocol.max_steps, total_steps, spec)
        factor, self._cases = getattr(spec, "episodes_factor", 1), getattr(spec, "cases", 1)
        self.most, self.most_final = factor * EPISODES, factor * FINAL_EPISODES
        self._spent, self._cap_was_met = 0, False
        self._greedy_length = 0.0  # the mean in the last evaluation
        self._first_lengths: list[int] = []  # of training, which starts as random play
        self._latest_lengths: deque[int] = deque(maxlen=_LENGTHS_KEPT)

    def envs(self, in_training: int) -> int:
        """How many envs are worth making for each seed."""
        protocol = self._protocol
        counts = [n for n in (protocol.episodes, protocol.final_episodes) if isinstance(n, int)]
        if len(counts) < 2:  # A short run suggests a simulator that is costly to start too.
            counts.append(min(self.most_final, max(in_training, self._total // 1000)))
        return min(protocol.num_envs, max(counts))

    def episodes(self, step: int) -> int:
        """For the evaluation that is due at `step`. With 0, it is left out."""
        if isinstance(self._protocol.episodes, int):
            return self._protocol.episodes
        length, earned = self._length, _DURING * step - self._spent
        if self.may_skip and (earned < 0 or self._spent + length > _DURING * self._total):
            return 0
        # Until it has been seen to end its episodes, a greedy policy may well go round in circles.
        most = self.most if self._greedy_length else min(self.most, self._total // self.cap)
        return self._fitting(earned, length, most)

    @property
    def wants_a_probe(self) -> bool:
        """Whether to learn the length of greedy episodes from a few that are not scored.

        Beside evaluations of hundreds of episodes, a first one of a few could be best by luck.
        """
        is_large = self.most > EPISODES and self._protocol.episodes == "auto"
        return is_large and not self._greedy_length

    def final_episodes(self) -> int:
        if isinstance(self._protocol.final_episodes, int):
            return self._protocol.final_episodes
        steps = _FINAL * self._total + max(0, _DURING * self._total - self._spent)
        return self._fitting(steps, self._length, self.most_final)

    def random_episodes(self, most: int) -> int:
        length = min(self.cap, _mean(self._first_lengths) or self.cap)
        return self._fitting(_RANDOM * self._total, length, most)

    def _fitting(self, steps: float, length: float, most: int) -> int:
        return max(self._cases, self.in_whole_rounds(min(most, int(steps // length))))

    def in_whole_rounds(self, episodes: int) -> int:
        """Rounded down, so that the env's cases, such as a game's two sides, count alike."""
        return episodes - episodes % self._cases

    @property
    def left(self) -> float:
        """The steps that the whole budget still has."""
        return _WHOLE * self._total - self._spent

    @property
    def _length(self) -> float:
        """What the next episode can be expected to take."""
        return min(self.cap, max(self._greedy_length, _mean(self._latest_lengths)) or self.cap)

    def note_training_episode(self, length: int) -> None:
        self._latest_lengths.append(length)
        if len(self._first_lengths) < _LENGTHS_KEPT:
            self._first_lengths.append(length)

    def spend(self, lengths: list[list[int]], capped: bool = False, greedy: bool = False) -> None:
        """`lengths` has each seed's episodes. The seeds play together, so the slowest counts."""
        self._spent += max(map(sum, lengths))
        self._cap_was_met |= capped
        if greedy:
            self._greedy_length = max(map(_mean, lengths))

    def describe(self, where: str = "") -> str:
        """For the lines shown at the start."""
        episodes, final = self._protocol.episodes, self._protocol.final_episodes
        text = f"{f'up to {self.most_final:,}' if final == 'auto' else final} episodes at the end"
        if self.period:
            count = f"up to {self.most:,}" if episodes == "auto" else episodes
            text += f" and {count} every {self.period:,} steps"
        text += f"{where}, each stopped at {self.cap:,} steps"
        if final == "auto" and (episodes == "auto" or not self.period):
            text += f"; a budget of {_WHOLE * self._total:,.0f} steps in all"
            if _WHOLE * self._total < 2 * self.cap:  # The end and random play always get one each.
                text += ", or two episodes if those take longer"
        return text

    def state_dict(self) -> dict[str, Any]:
        return {
            "cap": self.cap,
            "cap_was_met": self._cap_was_met,
            "spent": self._spent,
            "greedy_length": self._greedy_length,
            "first_lengths": self._first_lengths,
            "latest_lengths": list(self._latest_lengths),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._spent, self._cap_was_met = state["spent"], state["cap_was_met"]
        self._greedy_length, self._first_lengths = state["greedy_length"], state["first_lengths"]
        self._latest_lengths.extend(state["latest_lengths"])
        # An extension may raise a cap that no episode has met, since that changes no score.
        if self._protocol.max_steps == "auto" and state["cap"] is not None:
            self.cap = state["cap"] if self._cap_was_met else max(self.cap, state["cap"])


def _mean(lengths: list[int] | deque[int]) -> float:
    return sum(lengths) / len(lengths) if lengths else 0.0
