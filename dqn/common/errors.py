"""The error that users are meant to read."""

import difflib
from collections.abc import Iterable, Sequence

from dqn.common.terminal import printable


class UserError(ValueError):
    """A problem the user can fix. The command line prints its message with no traceback."""

    def __str__(self) -> str:
        return printable(super().__str__())  # It may quote a stranger's file.


class FaultyPart(UserError):
    """A part breaks the contract of its kind, whatever the data."""


class Mendable(UserError):
    """Problems, and the `overrides`, as typed in a shell, that mend those which a key can."""

    def __init__(self, problems: str, overrides: Sequence[str] = ()) -> None:
        super().__init__(problems, overrides)
        self.problems, self.overrides = problems, overrides

    def __str__(self) -> str:
        return self.with_line("add", " ".join(self.overrides))

    def with_line(self, verb: str, line: str) -> str:
        advice = f"Check that the first mend of each is what you mean, and {verb}:\n  {line}"
        return printable(f"{self.problems}\n{advice}" if self.overrides else self.problems)


def suggestion(word: str, known: Iterable[str]) -> str:
    """A sentence naming the closest known word, or nothing if none is close."""
    matches = difflib.get_close_matches(word, list(known), n=1)
    return f" Did you mean {matches[0]!r}?" if matches else ""


def first_line(error: object) -> str:
    """Of a library's message, to be set within one of ours."""
    return str(error).strip().partition("\n")[0][:200].rstrip(".") or type(error).__name__
