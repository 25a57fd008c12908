"""Numbers the values of a column of categories, or of actions."""

import collections
import re
import unicodedata
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from dqn.common.errors import suggestion
from dqn.data.names import BLANK, MISSING, category, listed, tidy
from dqn.data.rows import unseen
from dqn.data.tables import cells
from dqn.data.tables.blocks import Block
from dqn.data.tables.reader import TableReader
from dqn.envs.spaces import TableColumn

MAX_CATEGORIES = 10_000
_FEW = 50  # So many different values may well be categories, however few the rows.
_FORMULA_ERRORS = ("#div/0!", "#value!", "#ref!", "#name?", "#num!")


class Categories:
    """The values of one column and its twin. They are learnt from the rows, unless `known`."""

    def __init__(
        self, reader: TableReader, at: int, known: Sequence[str] = (), most: int = MAX_CATEGORIES
    ) -> None:
        self._reader, self._at, self._most, self._fixed = reader, at, most, bool(known)
        self._name, self._forced = reader.table.names[at], at in reader.layout.categories
        self._is_action = at in reader.layout.actions
        self._places = {name: place for place, name in enumerate(known)}
        self._spellings: dict[str, str] = {}
        self._numbers: dict[str, str] = {}  # for each action as it is spelt
        self._declared, self._keys = at in reader.declared_categories, reader.layout.keys
        self._first_row = 0

    @property
    def names(self) -> list[str]:
        return list(self._places)

    @property
    def _is_full(self) -> bool:
        return len(self._places) >= self._most

    def places(self, block: Block, at: int) -> np.ndarray:
        """Where among the values seen so far each of a column's cells is."""
        self._first_row = self._first_row if self._places else int(block.rows[0])
        with self._reader.column(block, at) as column:
            names, places = cells.as_categories(column, blanks=not self._is_action)
            if not self._forced and self._at not in self._reader.text and self._is_action:
                names = self._as_numbers(block, at, places)
            new = [place for place, name in enumerate(names) if name not in self._places]
            numbers = cells.as_numbers(
                pa.array([names[at] for at in new], pa.string()), self._reader.decimal
            )
            for place, number in zip(new, numbers, strict=True):
                if problem := self._problem(names[place], number):
                    too_many = not (self._fixed or self._is_action) and self._is_full
                    mend = {"ignore": [self._name]} if too_many else None
                    raise cells.CellError(int((places == place).argmax()), problem, mend)
                self._places.setdefault(names[place], len(self._places))
        return np.array([self._places[name] for name in names])[places]

    def _as_numbers(self, block: Block, at: int, places: np.ndarray) -> list[str]:
        """The actions in a column of numbers. Whether 01 and 1 both occur is not yet known."""
        _, first = np.unique(places, return_index=True)
        values = block.columns[at].take(first)
        if values.type == pa.float32():  # so that 0.1 is not named 0.10000000149
            values = values.cast(pa.string()).cast(pa.float64())
        some = Block([values] * (at + 1), block.rows[first])
        numbers = [category(each + 0) for each in self._reader.numbers(some, at, at)[:, 0].tolist()]
        if self._reader.layout.keys.format_2:
            return numbers
        names = []
        for cell, number in zip(values.to_pylist(), numbers, strict=True):
            name = _spelling(cell, self._reader.decimal) or number
            if re.fullmatch(r"-?\d+", name):  # A float holds only 16 of an id's digits.
                number = str(int(name))
            self._numbers[name] = number
            names.append(number if self._fixed else name)
        return names

    def _problem(self, name: str, number: float) -> str | None:
        if name in self._places:
            return None
        if self._fixed and self._is_action:
            known = list(self._places)
            return f"{name!r} is none of the actions: {listed(known)}.{suggestion(name, known)}"
        if self._fixed:
            return unseen(TableColumn(self._name, tuple(self._places)), name)
        if self._is_full:
            return f"the column has more than {self._most:,} different values. {self._way_out()}"
        if self._forced or name == BLANK or self._at not in self._reader.text:
            return None
        mend = f"If it is a category of its own, set {self._forcing()}."
        if np.isfinite(number) and name.lower() not in ("true", "false") and not self._declared:
            other = next((each for each in self._places), None)
            beside = f", such as {other!r}" if other else ""
            return f"{name!r} is a number, but the column mostly holds text{beside}. {mend}"
        is_r_blank = name in ("NA", "NaT") and not (self._declared or self._keys.format_2)
        if is_r_blank or name.lower() in (*MISSING, *_FORMULA_ERRORS):
            return f"{name!r} stands for a missing value, so empty its cells. {mend}"
        if (other := self._spellings.setdefault(_gist(name), name)) != name:
            return f"{name!r} is spelt {other!r} in other rows. {mend}"
        return None

    def _forcing(self) -> str:
        return self._keys.adding("categories", self._name)

    def _way_out(self) -> str:
        if self._is_action:
            return "Only numbers with fractions are a continuous action, so round these to a few."
        ignoring = self._keys.adding("ignore", self._name)
        return f"An id or a remark is no feature: leave it out with {ignoring}."

    def finish(self, rows: int) -> tuple[tuple[str, ...], np.ndarray]:
        """The values in their final order, and for each place so far its final one."""
        names = list(self._places)
        if not (self._fixed or self._forced or self._declared) and len(names) > most_values(rows):
            problem = (
                f"the column has {len(names):,} different values in {rows:,} rows. "
                f"{self._way_out()} To use it as it is, set {self._forcing()}."
            )
            mend = None if self._is_action else {"ignore": [self._name]}
            raise self._reader.table.error(self._first_row, self._at, problem, mend)
        if self._numbers and not self._fixed:
            numbers = [self._numbers[name] for name in names]
            counts = collections.Counter(numbers)
            if alike := sorted(name for name in names if counts[self._numbers[name]] > 1):
                self._reader.layout.notes.append(
                    f"some actions are one number in different spellings ({listed(alike)}). They "
                    "are kept apart, so the policy answers in text"
                )
            else:
                names = numbers
        # Sorted, so that the order of the rows does not change what a network is given.
        ordered = names if self._fixed else sorted(names, key=_sort_key)
        final = {name: place for place, name in enumerate(ordered)}
        return tuple(ordered), np.array([final[name] for name in names], np.int64)


def most_values(rows: int) -> int:
    """How many different values in so many `rows` may still be categories."""
    return max(_FEW, rows // 2)


def _spelling(cell: Any, decimal: str) -> str | None:
    """A number as written, but for how its digits are grouped and for zeros after a whole one."""
    if not re.search(r"\d", str(cell)) or not isinstance(cell, str | int):
        return None
    text = unicodedata.normalize("NFKC", tidy(str(cell))).replace("−", "-")
    text = re.sub(rf"^\+|[\s'’{'.,'.replace(decimal, '')}]", "", text)
    text = re.sub(rf"(?<!\d)[{decimal}]", rf"0{decimal}", text)
    return re.sub(rf"(?<=\d)[{decimal}]0*(?!\w)", "", text)


def _gist(name: str) -> str:
    """What the slips of typing a word leave as it is."""
    text = unicodedata.normalize("NFKC", name).casefold()
    return "".join(filter(str.isprintable, text)).strip(".,;:'\" ") or text


def _sort_key(name: str) -> tuple[float, str]:
    try:
        number = float(name)
    except ValueError:
        number = np.inf
    return number if np.isfinite(number) else np.inf, name
