"""Keeps text from a run or a file from acting on the terminal that shows it."""

import re

# Control characters but for tab and newline, marks that reorder a line, and bytes that are no text.
_ACTIVE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: object) -> str:
    r"""`text` with those characters written out as in Python: `\x1b`."""
    return _ACTIVE.sub(lambda match: ascii(match[0])[1:-1], str(text))
