"""What callbacks are told of an evaluation."""

from dataclasses import dataclass
from typing import Any

import numpy as np


@dataclass(frozen=True)
class Evaluation:
    """One seed's episodes with the greedy policy.

    Attributes:
        step: The steps of training behind the policy.
        member: The index of the seed.
        returns: The sum of each episode's rewards, unclipped.
        lengths: The steps of each episode.
        infos: The last `info` of each episode. It is empty for one that was stopped at the cap.
        capped: How many episodes were stopped at the cap.
        final: Whether training had ended when it began.
        seconds: How long it took, for all seeds together.
    """

    step: int
    member: int
    returns: list[float]
    lengths: list[int]
    infos: list[dict[str, Any]]
    capped: int
    final: bool
    seconds: float

    @property
    def return_mean(self) -> float:
        """The mean of `returns`."""
        return float(np.mean(self.returns))

    @property
    def return_std(self) -> float:
        """The standard deviation of `returns`."""
        return float(np.std(self.returns))
