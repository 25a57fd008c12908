"""What the user has said of a table."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from dqn.data.names import setting, typed
from dqn.data.problems import Mend


@dataclass(frozen=True)
class TableKeys:
    """The keys of the `data` node, which `DataSet` describes.

    `aside` are the columns with bad cells, which count as constant while the others are checked.
    `advise` says that the table is refused in any case, so that mere advice may be added.
    """

    columns: Mapping[str, str | list[str] | bool]
    ignore: Sequence[str]
    categories: Sequence[str]
    keep: Sequence[str]
    actions: Sequence[str]
    unfinished: str
    decimal: str | None
    dates: str | None
    encoding: str | None
    format_2: bool
    aside: frozenset[int] = frozenset()
    advise: bool = False

    def mended(self, mend: Mend) -> "TableKeys":
        keys = self
        for key, value in mend.items():
            key, _, role = key.partition(".")
            if role:
                value = {**keys.columns, role: value}
            elif isinstance(value, list):
                value = list(dict.fromkeys([*vars(keys)[key], *value]))
            keys = replace(keys, **{key: value})
        return keys

    def override(self, key: str) -> str:
        """What sets `key` of a mend to its value here, as it must be typed in a shell."""
        role = key.partition(".")[2]
        value = self.columns[role] if role else vars(self)[key]
        if isinstance(value, list):
            return setting(key, value)
        return f"data.{key}={typed(value) if isinstance(value, str) else 'false'}"

    def adding(self, key: Literal["ignore", "categories", "keep"], *names: str) -> str:
        """The override that adds to a list. It replaces the list, so it repeats what is there."""
        return self.mended({key: list(names)}).override(key)

    def drop_or_keep(self, names: Sequence[str]) -> str:
        """The mends for features that seem not to have been known when the action was chosen."""
        them, they_were = ("it", "it was") if len(names) == 1 else ("them", "they were")
        return (
            f"A policy would rely on {them}, and not have {them} in use. Leave {them} out with "
            f"{self.adding('ignore', *names)}. If {they_were} in fact known before the action was "
            f"chosen, set {self.adding('keep', *names)}."
        )
