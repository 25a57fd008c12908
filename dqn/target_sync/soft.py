"""A small step after every update."""

from typing import Annotated

from pydantic import Field

from dqn.common.checks import checked


class SoftAverage:
    """Moves the target weights by the share `tau` after every update."""

    @checked
    def __init__(self, tau: Annotated[float, Field(gt=0, le=1)] = 0.005) -> None:
        self.tau = tau

    def rate(self, start: float, end: float) -> float:
        return self.tau
