"""A text file as a table. Every cell is read as text, so that no block's type is guessed."""

import csv
import json
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from dqn.common.errors import UserError
from dqn.data.names import plain, tidy
from dqn.data.problems import TableProblem
from dqn.data.tables.blocks import Block, BlockTable

_DELIMITERS = ",;\t|"
_HEAD_BYTES = 1 << 20
LINES_ABOVE_HEADER = 50


class CsvTable(BlockTable):
    """Its header is the first line that names the `wanted` columns, with whatever delimiter."""

    def __init__(self, path: Path, wanted: Sequence[str], encoding: str | None = None) -> None:
        self.name, self._path = path.name, path
        try:
            with pa.input_stream(path) as stream:
                head = stream.read(_HEAD_BYTES)
        except OSError as error:
            raise UserError(f"{path} cannot be read: {error}") from None
        # This goes by the byte-order mark, and otherwise says UTF-8. It guesses no code page.
        self._encoding = encoding or json.detect_encoding(head).removesuffix("-sig")
        lines = re.split("\r\n|\r|\n", head.decode(self._encoding, "replace").lstrip("\ufeff"))
        if not any(line.strip() for line in lines):
            raise UserError(f"{path} is empty.")
        self._header, self.delimiter, names = _header(lines[:LINES_ABOVE_HEADER], wanted)
        if "\ufffd" in lines[self._header - 1]:
            raise self._undecodable(self._header)
        below = next((line for line in lines[self._header :] if line.strip()), "")
        # The header and the rows may differ in the delimiters that they end with.
        while names and not names[-1]:
            names.pop()
        cells = _cells(below, self.delimiter)
        spare = len(cells) - len(names) if not any(cells[len(names) :]) else 0
        self.names = names + [""] * max(0, spare)
        self.size = len(lines) * max(len(head), path.stat().st_size) // len(head)
        self._block_bytes = max(_HEAD_BYTES, 16 * len(below))  # Arrow reads 32 blocks ahead.
        titles = [line for line in lines[: self._header - 1] if line.strip(f' "{_DELIMITERS}')]
        if titles:
            self.notes = (f"the header is row {self._header}; what is above it is not read",)

    def row(self, number: int) -> str:
        return f"row {number:,}"

    def blocks(self) -> Iterator[Block]:
        skipped: list[int] = []
        ragged: list[UserError] = []

        def on_ragged(row: Any) -> str:
            if not row.text.strip(f' \t"\x1a{self.delimiter}'):
                skipped.append(row.number)
                return "skip"
            problem = f"it should have {row.expected_columns} cells, not {row.actual_columns}."
            if row.actual_columns > row.expected_columns:
                problem += f" A cell that holds {self.delimiter!r} must be in quotes."
            if re.search("[\r\n]", row.text):
                problem += " Is a quote left open?"
            ragged.append(self.error(row.number, None, problem))
            return "error"

        keys, count = [str(at) for at in range(len(self.names))], self._header
        reading = pyarrow.csv.ReadOptions(
            use_threads=False,  # With threads, Arrow does not know a bad row's number.
            block_size=self._block_bytes,
            skip_rows=self._header,
            column_names=keys,
            encoding=self._encoding,
        )
        parsing = pyarrow.csv.ParseOptions(
            delimiter=self.delimiter,
            newlines_in_values=True,
            ignore_empty_lines=False,
            invalid_row_handler=on_ragged,
        )
        types = pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(keys, pa.string()))
        try:
            with pa.input_stream(self._path) as stream:
                for batch in pyarrow.csv.open_csv(stream, reading, parsing, types):
                    rows = np.arange(count + 1, count + 1 + len(batch) + len(skipped))
                    rows = rows[~np.isin(rows, skipped)][: len(batch)]
                    if len(rows):
                        count = int(rows[-1])
                        skipped[:] = [number for number in skipped if number > count]
                        self._refuse_open_quote(block := Block(batch.columns, rows))
                        yield block
        except UnicodeError:
            raise self._undecodable(None) from None
        except (pa.ArrowException, OSError) as error:
            if ragged:
                raise ragged[0] from None
            if "invalid UTF8" in str(error):
                row = re.search(r"Row #(\d+)", str(error))
                raise self._undecodable(int(row[1]) if row else None) from None
            if "Empty CSV file" in str(error) or "Could not skip initial" in str(error):
                return
            hint = " Is a quote left open?" * ("straddl" in str(error))
            raise UserError(
                f"{self.name} cannot be read after row {count:,}: {error}.{hint}"
            ) from None

    def _refuse_open_quote(self, block: Block) -> None:
        """A quote that is never closed takes the rows below it into its cell."""
        cell = f"[^{self.delimiter}\r\n]*"
        whole_row = f"[\r\n]({cell}[{self.delimiter}]){{{min(len(self.names) - 1, 100)}}}"
        for at, column in enumerate(block.columns):
            text = np.frombuffer(column.buffers()[2] or b"", np.uint8)
            if text.min(initial=255) <= ord("\r"):  # Most columns are spared the search.
                found = pc.index(pc.match_substring_regex(column, whole_row), True).as_py()
                if found >= 0:
                    problem = (
                        "a quote is left open, so the rows below have become part of the cell."
                    )
                    raise self.error(block.rows[found], at, problem)

    def _undecodable(self, row: int | None) -> UserError:
        return TableProblem(
            f"{self.name}{f', row {row:,},' if row else ''} is not {self._encoding.upper()} text. "
            "Save it as CSV UTF-8, or name its encoding, such as data.encoding=cp1252 for Excel in "
            "western Europe and the Americas.",
            {"encoding": "cp1252"} if self._encoding == "utf-8" else None,
        )


def _header(lines: list[str], wanted: Sequence[str]) -> tuple[int, str, list[str]]:
    """The header's row, counted from 1, its delimiter, and its names."""

    def fit(row: int, delimiter: str) -> tuple[int, ...]:
        names = {plain(name) for name in _cells(lines[row], delimiter)}
        found = sum(plain(name) in names for name in wanted)
        return found, len(names) > 2, -row, len(names)

    readings = [(row, each) for row, line in enumerate(lines) for each in _DELIMITERS if line]
    row, delimiter = max(readings or [(0, ",")], key=lambda reading: fit(*reading))
    return row + 1, delimiter, _cells(lines[row], delimiter)


def _cells(line: str, delimiter: str) -> list[str]:
    try:
        cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
    except csv.Error:
        return []
    return [tidy(cell) for cell in cells]
