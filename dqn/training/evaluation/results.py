"""What episodes with the greedy policy gave, and what callbacks are told of it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np


class Moments(NamedTuple):
    """Some returns, or some differences of returns."""

    mean: float
    std: float  # the estimate for one episode; 0 if there is only one
    size: int

    @classmethod
    def of(cls, returns: Sequence[float]) -> "Moments":
        std = float(np.std(returns, ddof=1)) if len(returns) > 1 else 0.0
        return cls(float(np.mean(returns)) if returns else 0.0, std, len(returns))

    @classmethod
    def of_gains(cls, ours: Sequence[float], theirs: Sequence[float]) -> "Moments":
        """Our lead on each of the instances that both have played."""
        return cls.of([a - b for a, b in zip(ours, theirs, strict=False)])

    @property
    def error(self) -> float | None:
        """The standard error of the mean. One episode gives none."""
        return self.std / math.sqrt(self.size) if self.size > 1 else None


@dataclass
class Scores:
    """One agent's episodes.

    Attributes:
        returns: The sum of each episode's rewards, unclipped.
        lengths: The steps of each episode.
        infos: The last `info` of each episode. It is empty for one that was cut.
        cut: The positions of the episodes that were cut before their end.
        cap: The length at which episodes were to be cut.
    """

    returns: list[float] = field(default_factory=list)
    lengths: list[int] = field(default_factory=list)
    infos: list[dict[str, Any]] = field(default_factory=list)
    cut: list[int] = field(default_factory=list)
    cap: int = 0

    @property
    def capped(self) -> int:
        """How many episodes were cut before their end."""
        return len(self.cut)

    @property
    def cut_note(self) -> str:
        """The sentence that goes with these scores, if any episode was cut."""
        longest = max(self.lengths[place] for place in self.cut)
        return (
            f"{self.capped} of {len(self.returns)} episodes were stopped at max_steps={longest}, "
            "before their end, so their returns are not those of whole episodes."
        )

    @property
    def return_mean(self) -> float:
        """The mean of `returns`."""
        return float(np.mean(self.returns))

    @property
    def return_std(self) -> float:
        """The standard deviation of `returns`."""
        return float(np.std(self.returns))

    @property
    def return_se(self) -> float | None:
        """The standard error of `return_mean`. One episode gives none."""
        return Moments.of(self.returns).error


@dataclass(kw_only=True)
class Evaluation(Scores):
    """One seed's scores at a step of training.

    Attributes:
        step: The steps of training behind the policy.
        member: The index of the seed.
        final: Whether training had ended when it began.
        seconds: How long it took, for all seeds together.
    """

    step: int
    member: int
    final: bool
    seconds: float


def shown(mean: float, error: float | None = None, capped: int | None = 0) -> str:
    """A score in words. One that holds cut episodes says so."""
    text = f"{mean:.5g}" if error is None else f"{mean:.5g} ± {float(f'{error:.2g}'):g}"
    return f"{text} (cut)" if capped else text
