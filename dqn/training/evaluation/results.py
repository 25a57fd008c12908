"""What episodes with the greedy policy gave, and what callbacks are told of it."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np


@dataclass
class Scores:
    """One agent's episodes.

    Attributes:
        returns: The sum of each episode's rewards, unclipped.
        lengths: The steps of each episode.
        infos: The last `info` of each episode. It is empty for one that was stopped at the cap.
        capped: How many episodes were stopped at the cap.
    """

    returns: list[float] = field(default_factory=list)
    lengths: list[int] = field(default_factory=list)
    infos: list[dict[str, Any]] = field(default_factory=list)
    capped: int = 0

    @property
    def return_mean(self) -> float:
        """The mean of `returns`."""
        return float(np.mean(self.returns))

    @property
    def return_std(self) -> float:
        """The standard deviation of `returns`."""
        return float(np.std(self.returns))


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
