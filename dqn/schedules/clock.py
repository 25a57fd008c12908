"""The run's clock."""

from dataclasses import dataclass


@dataclass
class Clock:
    """Where a run stands."""

    total_steps: int
    steps: int = 0  # agent steps summed over envs; an env's reset is not a step
    ticks: int = 0  # steps of the batch of envs
