"""Decides which words from a table may leave with an exported model."""

import re
from collections.abc import Sequence
from typing import Any

from dqn.common.errors import UserError
from dqn.data.names import listed
from dqn.data.rows import encoding_of
from dqn.envs.spaces import Spaces

MOST_SHOWN = 24  # `dqn export` prints so many of a column's values, so the user sees them all.
# An e-mail address, or as many digits as the number of a telephone or an account has.
_PERSONAL = re.compile(r"\S@\S+\.\S|(\d\W{0,2}){9}")
_SMALL_NUMBER = re.compile(r"-?\d{1,4}")


def encoding_to_share(spaces: Spaces, names: bool | None) -> dict[str, Any]:
    """`encoding_of(spaces)`, with or without the names of categories and actions.

    Raises:
        UserError: `names` is None, and some of them may be private.
    """
    if names not in (None, True, False):
        raise UserError(f"names must be True or False, not {names!r}.")
    if not (encoding := encoding_of(spaces)) or names:
        return encoding
    labels = [spaces.actions.labels, *(array.labels for array in spaces.actions.arrays)]
    actions = [label for each in labels for label in each if isinstance(label, str)]
    if names is None:
        columns = [(repr(column.name), column.categories) for column in spaces.columns]
        doubts = [
            f"the {len(values):,} values of {name}"
            for name, values in [*columns, ("the action column", actions)]
            if _may_be_private(values)
        ]
        # One-hot encoding turns a column's values into the names of columns.
        if private := [each.name for each in spaces.columns if _PERSONAL.search(each.name)]:
            doubts.append(f"the names of columns such as {private[0]!r}")
        if doubts:
            raise UserError(
                f"the model would hold {listed(doubts)} as plain text, for anyone who gets the "
                "file, and they may be private. Nothing was written. Add --names to include them, "
                "or --no-names to leave all such values out. In Python, pass names=True or False."
            )
        return encoding
    for columns_of_input in encoding["inputs"].values():
        for column in columns_of_input:
            if "categories" in column:
                column["count"] = len(column.pop("categories"))
            if _PERSONAL.search(column["name"]):
                column["name"] = None
    return {"inputs": encoding["inputs"]} if actions else encoding


def _may_be_private(values: Sequence[str]) -> bool:
    words = [value for value in values if not _SMALL_NUMBER.fullmatch(value)]
    return len(words) > MOST_SHOWN or any(map(_PERSONAL.search, words))
