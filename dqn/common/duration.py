"""Lengths of time in a config."""

import math
import re

from dqn.common.errors import UserError


class Duration:
    """A number of steps, or a share of the run such as "10%"."""

    def __init__(self, value: float | str) -> None:
        match = re.fullmatch(r"(\d[\d_]*(?:\.\d*)?(?:[eE]\+?\d+)?)\s*(%?)", str(value))
        if not match or not (match[2] or float(match[1]).is_integer()):
            raise UserError(f"{value!r} is neither a whole number of steps nor a share like 10%.")
        self.amount, self.is_share = float(match[1]), bool(match[2])

    def steps(self, total_steps: int) -> int:
        return math.ceil(self.amount * total_steps / 100 if self.is_share else self.amount)
