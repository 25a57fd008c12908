"""Writes text as one word of a command that the user can paste."""

import re
import shlex
import sys


def shell_word(text: str) -> str:
    """`text`, quoted where this system's shells need it."""
    if sys.platform != "win32":
        return shlex.quote(text)
    if re.fullmatch(r"[\w.:/\\+-]+", text):
        return text
    # Double quotes suit both cmd and PowerShell, unless one of them would expand what is inside.
    if not re.search(r'\$[^\\]|[`"“”„]|%.*%|\\$', text):
        return f'"{text}"'
    return "'" + re.sub("['\u2018-\u201b]", r"\g<0>\g<0>", text) + "'"  # PowerShell's alone
