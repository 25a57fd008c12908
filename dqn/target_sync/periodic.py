"""A whole copy now and then."""

from dqn.common.checks import Count, checked


class PeriodicCopy:
    """Copies the weights every `period` agent steps."""

    @checked
    def __init__(self, period: Count = 1000) -> None:
        self.period = period

    def rate(self, start: float, end: float) -> float:
        return float(end // self.period > start // self.period)
