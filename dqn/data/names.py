"""How columns and categories are named, for those who write tables, read them, or use a policy."""

import math
import re
import unicodedata
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from dqn.common.errors import UserError
from dqn.envs.actions import Actions
from dqn.envs.dimensions import dimensions_of
from dqn.envs.fields import Field

REQUIRED = ("action", "reward", "terminated")
PASSED = "turn_passed"  # only in a game of two players
PROBABILITY = "action_probability"  # with which the logged action was taken
ROLES = (*REQUIRED, "truncated", "episode", PASSED, PROBABILITY, "step")
BLANK = ""  # the category of a missing value
MISSING = ("nan", "n/a", "#n/a", "null", "<na>", "\\n")  # as programs write it
NEXT = "next_"
MASK = "action_mask_"
OBSERVATION = "obs"
# As spreadsheets write them in English, German, French, Spanish, Italian and Dutch.
TRUE = ["true", "wahr", "vrai", "verdadero", "vero", "waar"]
FALSE = ["false", "falsch", "faux", "falso", "onwaar"]
YES, NO = [*TRUE, "yes", "y", "t"], [*FALSE, "no", "n", "f"]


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


def is_missing(cell: Any) -> bool:
    """Whether a value is what Python, NumPy or pandas has for none."""
    return cell is None or (not isinstance(cell, str) and str(cell) in ("nan", "NaT", "<NA>"))


def field_name(field: Field) -> str:
    return "_".join(map(str, (OBSERVATION, *field.path)))


def field_columns(field: Field) -> list[str]:
    """The name of each of a field's numbers, as `dqn record` writes them."""
    name = field_name(field)
    return [f"{name}_{at}" for at in range(math.prod(field.shape))] if field.shape else [name]


def has_keys(fields: Sequence[Field]) -> bool:
    """Whether a dict's keys tell these fields apart, so that their order means nothing."""
    return len(fields) > 1 and any(isinstance(key, str) for field in fields for key in field.path)


def places_by_name(fields: Sequence[Field], names: Sequence[str]) -> list[int | None]:
    """For each number in `fields`, which of the columns `names` is named after it, if any."""
    finder = Names(names)

    def find(name: str, field: Field) -> int | None:
        spellings = [name, field_name(field)] if math.prod(field.shape) == 1 else [name]
        spellings += [each.removeprefix(f"{OBSERVATION}_") for each in spellings]
        return next((at for at in map(finder.find, spellings) if at is not None), None)

    places = [find(name, field) for field in fields for name in field_columns(field)]
    found = [at for at in places if at is not None]
    return places if len(set(found)) == len(found) else [None] * len(places)


def action_names(actions: Actions) -> list[str]:
    """What a table calls each action: its label, its number, or the index of its combination."""
    start = 0 if actions.shape else actions.starts[0]
    return [category(each) for each in actions.labels or range(start, start + actions.count)]


def option_names(actions: Actions, dimensions: Sequence[str] = ()) -> list[str]:
    """`DIMENSION_OPTION` for each option that a mask can forbid. `dimensions` renames those."""
    return [
        f"{dimensions[at] if dimensions else each.name}_{category(option)}"
        for at, each in enumerate(dimensions_of(actions))
        for option in (() if each.ordered else each.options)
    ]


def flag_names(actions: Actions) -> list[str]:
    """What follows `action_mask_` in each mask column of a table that gave these `actions`."""
    return option_names(actions) if actions.arrays else action_names(actions)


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
