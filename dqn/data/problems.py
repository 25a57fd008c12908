"""What is wrong with a table, and the keys that mend it."""

from collections.abc import Mapping
from typing import Any

from dqn.common.errors import UserError

Mend = Mapping[str, Any]  # keys of `data`, such as `columns.step`; a list adds to the one there
UNKNOWN = "NAME"  # in a mend, a column that the user must name


class TableProblem(UserError):
    """One problem, past which the search for others can go on.

    Attributes:
        mend: The likeliest keys to mend it, if any can.
        column: That of a bad cell, if the other columns can be checked without it.
    """

    def __init__(self, message: str, mend: Mend | None = None, column: int | None = None) -> None:
        super().__init__(message)
        self.mend, self.column = mend or {}, column
