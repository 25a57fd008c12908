"""What an estimate says."""

from dataclasses import asdict, dataclass
from typing import Any

# Above this share of states without support, an estimate comes with a warning.
MUCH_UNSUPPORTED = 0.25


@dataclass(frozen=True)
class Estimate:
    """A policy's discounted return as logged data suggests it. It is no measured score.

    Attributes:
        start_value: The estimated discounted return from the data's first observations. It rests
            only on episodes that have had no say in the policy.
        low: The lower end of a 95% interval. It covers chance in the data and in the fit, but not
            what the data lacks: actions that it never tried, or causes that it did not record.
        high: The upper end.
        gamma: The discount.
        data_value: The mean discounted return of the data's own episodes, as far as they go.
        cut_short: The share of the discount's whole weight that lies beyond the end of episodes
            that were cut short. `start_value` counts that time, and `data_value` cannot.
        unsupported: The share of the data's states in which the policy takes an action that the
            data hardly holds there: less than a tenth as often as an even choice would.
        agreement: The share of the data's steps whose action the policy takes too.
        transitions: The size of the data that the policy is judged on.
        episodes: Its episodes.
        warnings: Sentences on why it may be wrong, if there is a sign of that.
        notes: Sentences on any part of the data that was not used.
    """

    start_value: float
    low: float
    high: float
    gamma: float
    data_value: float
    cut_short: float
    unsupported: float
    agreement: float
    transitions: int
    episodes: int
    warnings: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()

    def as_dict(self) -> dict[str, Any]:
        """The attributes, as JSON holds them."""
        return asdict(self) | {"warnings": list(self.warnings), "notes": list(self.notes)}

    def __str__(self) -> str:
        data = f"{self.data_value:.5g}, the discounted return of the data's own episodes"
        if self.cut_short >= 0.01:
            data += (
                f". Episodes that were cut short leave {self.cut_short:.0%} of the discounted "
                "time out of this, but not out of start_value"
            )
        rows = [
            (
                "start_value",
                f"{self.start_value:.5g}, estimated and not measured (95% interval "
                f"{self.low:.5g} to {self.high:.5g}; gamma={self.gamma:g})",
            ),
            ("data_value", data),
            (
                "actions",
                f"the data's in {self.agreement:.0%} of the {self.transitions:,} steps judged, "
                f"and one that it hardly holds in {self.unsupported:.0%}",
            ),
            *(("note", note) for note in self.notes),
            *(("warning", warning) for warning in self.warnings),
        ]
        return "\n".join(f"{label:<13}{text}" for label, text in rows)
