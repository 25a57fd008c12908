"""The error that users are meant to read."""

import difflib
from collections.abc import Iterable

from dqn.common.terminal import printable


class UserError(ValueError):
    """A problem the user can fix. The command line prints its message with no traceback."""

    def __str__(self) -> str:
        return printable(super().__str__())  # It may quote a stranger's file.


class FaultyPart(UserError):
    """A part breaks the contract of its kind, whatever the data."""


def suggestion(word: str, known: Iterable[str]) -> str:
    """A sentence naming the closest known word, or nothing if none is close."""
    matches = difflib.get_close_matches(word, list(known), n=1)
    return f" Did you mean {matches[0]!r}?" if matches else ""


def first_line(error: object) -> str:
    """Of a library's message, to be set within one of ours."""
    return str(error).strip().partition("\n")[0][:200].rstrip(".") or type(error).__name__
