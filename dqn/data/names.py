"""How columns and categories are named, for those who write tables, read them, or use a policy."""

import math
import re
import unicodedata
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from dqn.common.errors import UserError
from dqn.envs.spaces import Field

REQUIRED = ("action", "reward", "terminated")
ROLES = (*REQUIRED, "truncated", "episode", "step")
NEXT = "next_"
MASK = "action_mask_"
OBSERVATION = "obs"


def tidy(text: str) -> str:
    """Text without the differences that nobody can see."""
    return unicodedata.normalize("NFC", " ".join(re.sub("[\u200b\ufeff]", "", text).split()))


def plain(name: str) -> str:
    """What `Next Stock`, `next-stock` and `next_stock` have in common."""
    # numpy.savetxt puts "# " before the first name.
    return re.sub("[ .-]", "_", tidy(name).casefold().replace("# ", ""))


def category(value: Any) -> str:
    """The category that a cell stands for. 3, 3.0 and "3" are the same one."""
    if isinstance(value, bool | np.bool_):
        return str(value).lower()
    text = tidy(str(value))
    whole = re.fullmatch(r"(-?\d+)\.0{1,2}", text)
    return whole[1] if whole else text


def field_name(field: Field) -> str:
    return "_".join(map(str, (OBSERVATION, *field.path)))


def field_columns(field: Field) -> list[str]:
    """The name of each of a field's numbers, as `dqn record` writes them."""
    name = field_name(field)
    return [f"{name}_{at}" for at in range(math.prod(field.shape))] if field.shape else [name]


def listed(items: Iterable[Any], most: int = 12) -> str:
    """The first few items, for a message."""
    words = [str(item) for item in items]
    rest = f" and {len(words) - most:,} more" if len(words) > most else ""
    return ", ".join(words[:most]) + rest


def setting(key: str, names: Sequence[str]) -> str:
    """An override that lists columns, as it must be typed in a shell."""
    words = [name if re.fullmatch(r"\w+", name, re.ASCII) else _quoted(name) for name in names]
    return f"'data.{key}=[{','.join(words)}]'"


def typed(name: str) -> str:
    """A spelling of a column's name that needs no quotes in a shell, if there is one."""
    bare = re.sub("[ .-]", "_", name)
    return bare if re.fullmatch(r"\w+", bare, re.ASCII) else f"'{_quoted(name)}'"


def _quoted(name: str) -> str:
    return '"' + name.replace('"', '\\"').replace("'", "'\\''") + '"'


class Names:
    """Finds a column by its name, or else by a name that differs only in case and spacing."""

    def __init__(self, names: Sequence[str]) -> None:
        self._exact = {name: at for at, name in enumerate(names)}
        self._plain: dict[str, list[str]] = {}
        for name in names:
            self._plain.setdefault(plain(name), []).append(name)

    def find(self, name: str) -> int | None:
        if (name := tidy(name)) in self._exact:
            return self._exact[name]
        if len(alike := self._plain.get(plain(name), [])) > 1:
            raise UserError(f"the columns {alike[0]!r} and {alike[1]!r} could both be {name!r}.")
        return self._exact[alike[0]] if alike else None
