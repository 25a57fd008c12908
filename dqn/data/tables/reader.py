"""Reads a table's blocks column by column, and says where a bad cell is."""

import contextlib
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dqn.common.errors import UserError
from dqn.data.checks import kinds
from dqn.data.names import typed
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
    """

    def __init__(self, table: BlockTable, layout: Layout, decimal: str | None, own: bool) -> None:
        """`own` says that the table decides the features' kinds, since no env or run does."""
        self.table, self.layout = table, layout
        if (first := next(self.blocks(), None)) is None:
            raise UserError(f"{table.name} has no rows below its header.")
        self._declared = {} if layout.keys.format_2 else table.declared
        self.declared_categories = {at for at, kind in self._declared.items() if kind == CATEGORY}
        self.text, self.widths = set(layout.categories), dict[int, int]()
        self._currencies: dict[int, str] = {}
        features = [pair.now for pair in layout.features]
        actions, problems = layout.actions, []
        for at in (*features, *actions):
            sample = first.columns[at].slice(0, kinds.SAMPLE)
            if cells.is_list(sample) and at in features:
                self.widths[at] = cells.width_of(sample)
            elif at not in self.text:
                judged = own and at not in actions and not layout.keys.format_2
                if self._holds_categories(sample, at, judged):
                    self.text.add(at)
                if at not in self.declared_categories and (
                    found := self._misfit(sample, at, judged)
                ):
                    problems.append(table.error(first.rows[found[0]], at, found[1]))
        if problems:
            raise UserError(" ".join(map(str, problems)))
        self.decimal = decimal or self._decimal_mark([layout.roles["reward"], *features, *actions])

    def _holds_categories(self, sample: pa.Array, at: int, judged: bool) -> bool:
        if judged and at in self.declared_categories:
            return True
        if not cells.is_text(sample):
            return False
        numbers, filled = _count_numbers(sample), int((~cells.is_blank(sample)).sum())
        return numbers < (filled if at in self.declared_categories else filled / 2)

    def _misfit(self, sample: pa.Array, at: int, judged: bool) -> tuple[int, str] | None:
        """A cell which shows that the column holds neither plain quantities nor categories."""
        name, keys, cell = self.table.names[at], self.layout.keys, repr(str(sample[0].as_py()))
        texts = kinds.distinct(sample) if judged and at in self.text else []
        forced = f"If the column holds categories, set {keys.adding('categories', name)}."
        is_period = self._declared.get(at) == PERIOD
        if is_period or kinds.is_numeric_date(sample) or kinds.are_written_dates(texts):
            return 0, (
                f"{'a period' if is_period else cell} is a date or a time, which is no feature. To "
                f"put the rows in its order, set data.columns.step={typed(name)}. To leave it out, "
                f"set {keys.adding('ignore', name)}.{'' if is_period else f' {forced}'}"
            )
        if unit := kinds.unit_of(texts):
            return 0, f"{cell} is an amount. Take {unit!r} out of the cells. {forced}"
        may_be_code = judged and at not in self.text and at not in self.layout.kept
        if may_be_code and (row := kinds.padded_code(sample)) is not None:
            return row, (
                f"{sample[row].as_py()!r} starts with a zero, as a code does. {forced} If it holds "
                f"quantities, set {keys.adding('keep', name)}."
            )
        return None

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
                    doubt = self.table.error(block.rows[either.argmax()], at, problem)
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
                yield block

    @contextlib.contextmanager
    def column(self, block: Block, at: int) -> Iterator[pa.Array]:
        """A column's cells. A `CellError` about them becomes a message with the row and column."""
        try:
            yield block.columns[at]
        except cells.CellError as error:
            raise self.table.error(block.rows[error.index], at, error.problem) from None

    def numbers(self, block: Block, at: int, feature: int | None = None) -> np.ndarray:
        """A column as float64 [rows, width]. `feature` is the one that it is, or is the twin of."""
        problem = "is not a number."
        if feature is not None:
            forced = self.layout.keys.adding("categories", self.table.names[feature])
            problem += f" If the column holds categories, set {forced}."
        with self.column(block, at) as column:
            if feature in self.widths:
                values = cells.as_lists(column, self.widths[feature])
            else:
                values = cells.as_numbers(column, self.decimal)[:, None]
            if not (good := (np.abs(values) <= _LARGEST).all(1)).all():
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
