"""Reads a table's blocks column by column, and says where a bad cell is."""

import contextlib
import itertools
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dqn.common.errors import UserError
from dqn.data.checks import kinds
from dqn.data.names import PROBABILITY, typed
from dqn.data.problems import Mend, TableProblem
from dqn.data.tables import cells
from dqn.data.tables.blocks import CATEGORY, PERIOD, Block, BlockTable
from dqn.data.tables.layout import Layout

_LARGEST = float(np.finfo(np.float32).max)


class TableReader:
    """A table, with what its first rows tell of its columns. Later rows must agree with that.

    Attributes:
        decimal: The decimal mark of the numbers that are written as text.
        text: The features, and the action if it is one of them, that hold categories.
        declared_categories: The columns whose type says that they do, as a Categorical's does.
        widths: How many numbers each feature of lists holds.
        dates: The features that are dates or times, with a row and what its cell holds.
    """

    def __init__(self, table: BlockTable, layout: Layout, own: bool) -> None:
        """`own` says that the table decides the features' kinds, since no env or run does."""
        self.table, self.layout = table, layout
        if (first := next(self.blocks(), None)) is None:
            raise UserError(f"{table.name} has no rows below its header.")
        self._declared = {} if layout.keys.format_2 else table.declared
        self.declared_categories = {at for at, kind in self._declared.items() if kind == CATEGORY}
        self.text, self.widths = set(layout.categories), dict[int, int]()
        self._currencies: dict[int, str] = {}
        features = [pair.now for pair in layout.features]
        self.dates: dict[int, tuple[int, str]] = {}
        self._first, actions = first, layout.actions
        for at in (*features, *actions):
            sample, rows = self._sample(at)
            if cells.is_list(sample) and at in features:
                self.widths[at] = cells.width_of(sample)
            elif at not in self.text and len(sample):
                judged = own and at not in actions and not layout.keys.format_2
                if self._holds_categories(sample, at, judged):
                    self.text.add(at)
                if at not in self.declared_categories:
                    self._check_kind(sample, rows, at, judged)
        chance = [layout.roles[PROBABILITY]] if PROBABILITY in layout.roles else []
        self.decimal = {"point": ".", "comma": ","}.get(layout.keys.decimal or "") or (
            self._decimal_mark([layout.roles["reward"], *features, *actions, *chance])
        )

    def _sample(self, at: int) -> tuple[pa.Array, np.ndarray]:
        """A column's first cells that are not blank, and their rows."""
        for block in itertools.chain([self._first], self.blocks()):
            places = np.flatnonzero(~cells.is_blank(block.columns[at]))[: kinds.SAMPLE]
            if len(places):
                break
        return block.columns[at].take(places), block.rows[places]

    def _holds_categories(self, sample: pa.Array, at: int, judged: bool) -> bool:
        if judged and at in self.declared_categories:
            return True
        if not cells.is_text(sample):
            return False
        numbers = _count_numbers(sample)
        if at in self.declared_categories or self.layout.keys.format_2:
            return numbers < len(sample) / (1 if at in self.declared_categories else 2)
        return numbers < (~cells.is_absent(sample)).sum() / 2

    def _check_kind(self, sample: pa.Array, rows: np.ndarray, at: int, judged: bool) -> None:
        """Whether the column holds plain quantities or categories."""
        name, keys, cell = self.table.names[at], self.layout.keys, repr(str(sample[0].as_py()))
        texts = kinds.distinct(sample) if judged and at in self.text else []
        forced = f"If the column holds categories, set {keys.adding('categories', name)}."
        is_period = self._declared.get(at) == PERIOD
        may_be_code = judged and at not in self.text and at not in self.layout.kept
        if is_period or kinds.is_numeric_date(sample) or kinds.are_written_dates(texts):
            self.dates[at] = rows[0], "a period" if is_period else cell
        elif unit := kinds.unit_of(texts):
            problem = f"{cell} is an amount. Take {unit!r} out of the cells. {forced}"
            raise self._bad_cell(rows[0], at, problem)
        elif may_be_code and (row := kinds.padded_code(sample)) is not None:
            problem = (
                f"{sample[row].as_py()!r} starts with a zero, as a code does. {forced} If it holds "
                f"quantities, set {keys.adding('keep', name)}."
            )
            raise self.table.error(rows[row], at, problem, {"categories": [name]})

    def refuse_dates(self) -> None:
        """One that tells the rows of each episode apart is likely to give their order."""
        keys, roles = self.layout.keys, self.layout.roles
        can_order = "episode" in roles and "step" not in (*roles, *keys.columns)
        clocks = [at for at in self.dates if can_order and self._tells_steps_apart(at)]
        # The first rows of a long log may hold each episode once, but then they hold few days.
        clocks.sort(key=lambda at: len(self._first.columns[at].unique()))
        at = next(iter(clocks or self.dates))
        (row, cell), name = self.dates[at], self.table.names[at]
        mends = [
            f"To leave it out, set {keys.adding('ignore', name)}.",
            f"To put the rows in its order, set data.columns.step={typed(name)}.",
        ][: 1 if "step" in roles else 2]
        problem = " ".join(reversed(mends) if clocks else mends)
        mend = {"columns.step": name} if clocks else {"ignore": [name]}
        if self._declared.get(at) != PERIOD:
            problem += f" If the column holds categories, set {keys.adding('categories', name)}."
        if at in self.layout.actions:
            mend = {"categories": [name]}
        problem = f"{cell} is a date or a time, which is no feature. {problem}"
        raise self.table.error(row, at, problem, mend)

    def _tells_steps_apart(self, at: int) -> bool:
        columns = self._first.columns[self.layout.roles["episode"]], self._first.columns[at]
        pairs = pa.table(columns, names=["episode", "time"]).group_by(["episode", "time"])
        return len(pairs.aggregate([])) == len(columns[0]) and not cells.is_blank(columns[1]).any()

    def _decimal_mark(self, columns: list[int]) -> str:
        """That of the first number which can be read in one way only."""
        doubt = None
        for block in self.blocks():
            written = [
                at for at in columns if at not in self.text and cells.is_text(block.columns[at])
            ]
            if not written:
                break
            for at in written:
                column = block.columns[at]
                if not any(pc.any(pc.match_substring(column, mark)).as_py() for mark in ".,"):
                    continue
                point, comma, either = cells.decimal_marks(column)
                if point.any() or comma.any():
                    return "." if point.sum() >= comma.sum() else ","
                if doubt is None and either.any() and not self._has_points(column, either):
                    problem = (
                        f"{column[int(either.argmax())].as_py()!r} is ambiguous, and no other "
                        "number shows which is the decimal mark. Set data.decimal=point or "
                        "data.decimal=comma."
                    )
                    mend = {"decimal": "comma" if self.table.delimiter == ";" else "point"}
                    doubt = self.table.error(block.rows[either.argmax()], at, problem, mend)
        if doubt and not self.layout.keys.format_2:
            raise doubt
        return "."

    def _has_points(self, column: pa.Array, either: np.ndarray) -> bool:
        """Whether numbers such as 1.234 are as a program writes them, in a file with commas.

        It adds no signs, and either drops all zeros at the end or gives every number its decimals.
        """
        doubtful = column.filter(pa.array(either))
        if not pc.all(pc.match_substring_regex(doubtful, r"^\s*[-+]?\d+\.\d+\s*$")).as_py():
            return False
        padded = pc.any(pc.match_substring_regex(doubtful, r"0\s*$")).as_py()
        alike = (either | cells.is_blank(column)).all()
        return self.table.delimiter == "," and (alike or not padded)

    def blocks(self) -> Iterator[Block]:
        """The table's blocks, without the rows that are wholly empty."""
        for block in self.table.blocks():
            empty = cells.is_blank(block.columns[self.layout.roles["action"]])
            for column in block.columns:
                if empty.any():
                    empty = empty & cells.is_blank(column)
            if len((block := rows_of(block, ~empty)).rows):
                for at in self.layout.roles.values():
                    block.columns[at] = cells.unwrapped(block.columns[at])
                for at in self.layout.keys.aside:
                    block.columns[at] = pa.array(np.ones(len(block.rows), np.int64))
                yield block

    def closing(self, block: Block) -> np.ndarray:
        """Which rows have neither action nor reward. They only show how an episode was left."""
        found = cells.is_absent(block.columns[self.layout.roles["reward"]])
        for at in self.layout.actions if found.any() else ():
            found = found & cells.is_absent(block.columns[at])
        return found

    def steps(self) -> Iterator[Block]:
        """The blocks, without their closing rows."""
        return (rows_of(block, ~self.closing(block)) for block in self.blocks())

    @contextlib.contextmanager
    def column(self, block: Block, at: int) -> Iterator[pa.Array]:
        """A column's cells. A `CellError` about them becomes a message with the row and column."""
        try:
            yield block.columns[at]
        except cells.CellError as error:
            raise self._bad_cell(block.rows[error.index], at, error.problem, error.mend) from None

    def _bad_cell(self, row: int, at: int, problem: str, mend: Mend | None = None) -> TableProblem:
        error, layout = self.table.error(row, at, problem, mend), self.layout
        # A constant in any other column would give the rows other episodes.
        outcomes = [*layout.actions, layout.roles["reward"], layout.roles.get(PROBABILITY)]
        if at in outcomes or (at, None) in layout.features:
            error.column = at
        return error

    def numbers(
        self, block: Block, at: int, feature: int | None = None, blanks: bool = False
    ) -> np.ndarray:
        """A column as float64 [rows, width].

        `feature` is the one that it is, or is the twin of. With `blanks`, a missing value is NaN.
        """
        problem = "is not a number."
        if feature is not None:
            forced = self.layout.keys.adding("categories", self.table.names[feature])
            problem += f" If the column holds categories, set {forced}."
        with self.column(block, at) as column:
            if feature in self.widths:
                values = cells.as_lists(column, self.widths[feature])
            else:
                values = cells.as_numbers(column, self.decimal)[:, None]
            good = (np.abs(values) <= _LARGEST).all(1)
            if blanks and not good.all():
                absent = cells.is_absent(column)
                values, good = np.where(absent[:, None], np.nan, values), good | absent
            if not good.all():
                wrong = int(good.argmin())
                if not np.isnan(values[wrong]).any():
                    problem = "is too large for a 32-bit float."
                elif feature in self.widths:
                    problem = "holds something that is not a number."
                elif _count_numbers(column.slice(wrong, 1)):
                    mark = "point" if self.decimal == "." else "comma"
                    problem = f"is not written as the other numbers are, with a decimal {mark}."
                cells.require(good, column, problem)
            if at not in self.layout.actions and not self.layout.keys.format_2:
                self._require_one_currency(column, at if feature is None else feature)
        return values

    def _require_one_currency(self, column: pa.Array, at: int) -> None:
        for sign in cells.currencies(column):
            if (other := self._currencies.setdefault(at, sign)) != sign:
                good = ~np.asarray(pc.match_substring(column, sign))
                problem = f"is in another currency than the cells in {other}. Convert them to one."
                cells.require(good, column, problem)

    def flags(self, block: Block, at: int) -> np.ndarray:
        with self.column(block, at) as column:
            return cells.as_flags(column, self.decimal)


def rows_of(block: Block, kept: np.ndarray) -> Block:
    if kept.all():
        return block
    mask = pa.array(kept)
    return Block([column.filter(mask) for column in block.columns], block.rows[kept])


def _count_numbers(column: pa.Array) -> int:
    return int(
        np.sum(
            np.isfinite(cells.as_numbers(column, ".")) | np.isfinite(cells.as_numbers(column, ","))
        )
    )
