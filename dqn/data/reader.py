"""Reads a table's blocks column by column, and says where a bad cell is."""

import contextlib
import re
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dqn.common.errors import UserError
from dqn.data import cells
from dqn.data.layout import Layout
from dqn.data.names import setting, typed
from dqn.data.tables import Block, Table

_LARGEST = float(np.finfo(np.float32).max)
_SAMPLE = 2_000
DATE = re.compile(r"\d{1,4}[-/.]\d{1,2}[-/.]\d{1,4}\b.*|\d{1,2}:\d\d.*")


class Reader:
    """A table, with what its first rows tell of its columns. Later rows must agree with that.

    Attributes:
        decimal: The decimal mark of the numbers that are written as text.
        text: The features, and the action if it is one of them, that hold categories.
        widths: How many numbers each feature of lists holds.
    """

    def __init__(self, table: Table, layout: Layout, decimal: str | None) -> None:
        self.table, self.layout = table, layout
        if (first := next(self.blocks(), None)) is None:
            raise UserError(f"{table.name} has no rows below its header.")
        self.text, self.widths = set(layout.categories), dict[int, int]()
        features = [pair.now for pair in layout.features]
        action = layout.roles["action"]
        for at in (*features, action):
            sample = first.columns[at].slice(0, _SAMPLE)
            if cells.is_list(sample) and at in features:
                self.widths[at] = cells.width_of(sample)
            elif at not in self.text:
                self._refuse_dates(first, at)
                if (
                    cells.is_text(sample)
                    and 2 * _count_numbers(sample) < (~cells.is_blank(sample)).sum()
                ):
                    self.text.add(at)
        self.decimal = decimal or self._decimal_mark([layout.roles["reward"], *features, action])

    def _refuse_dates(self, block: Block, at: int) -> None:
        column = block.columns[at]
        if pa.types.is_temporal(column.type) or DATE.fullmatch(str(column[0].as_py()).strip()):
            name = self.table.names[at]
            raise self.table.error(
                block.rows[0],
                at,
                f"{str(column[0].as_py())!r} is a date or a time, which is no feature. To put "
                f"the rows in its order, set data.columns.step={typed(name)}. To leave it out, set "
                f"{setting('ignore', [name])}.",
            )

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
                if doubt is None and either.any():
                    value = column[int(either.argmax())].as_py()
                    # Where the decimal mark is a comma, it is semicolons that part the cells.
                    if "," in value or self.table.delimiter == ";":
                        problem = (
                            f"{value!r} is ambiguous, and no other number shows which is the "
                            "decimal mark. Set data.decimal=point or data.decimal=comma."
                        )
                        doubt = self.table.error(block.rows[either.argmax()], at, problem)
        if doubt:
            raise doubt
        return "."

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
            forced = setting("categories", [self.table.names[feature]])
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
        return values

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
