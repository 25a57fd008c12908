"""Opens a file or a folder as a table. Each format is read by its library."""

import datetime
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.json

from dqn.common.errors import UserError, first_line
from dqn.data.names import listed, plain, tidy
from dqn.data.tables.blocks import (
    Block,
    BlockTable,
    MemoryTable,
    ParquetTable,
    as_arrow,
    declared_kinds,
    decoded,
)
from dqn.data.tables.csv_table import LINES_ABOVE_HEADER, CsvTable

_PARQUET = b"PAR1"
_UNREAD = re.compile(r"\.(numbers|np[yz]|pkl|h5|hdf5|zip|feather)")


def open_table(path: Path, wanted: Sequence[str], encoding: str | None) -> BlockTable:
    """`wanted` are the columns by which the header is known."""
    if path.is_dir():
        return ParquetFolder(path)
    if not path.is_file():
        raise UserError(f"{path} is not a plain file. It is read twice, so save it first.")
    if re.search(r"\.(xls[xmb]?|ods)$", path.name.lower()):
        return Sheet(path, wanted)
    if re.search(r"\.(jsonl?|ndjson)(\.gz)?$", path.name.lower()):
        return JsonLines(path)
    if _UNREAD.fullmatch(path.suffix.lower()):
        raise UserError(
            f"{path.name} is not CSV, Excel, JSON Lines or Parquet. Save it as one of those, or "
            "pass a DataFrame to dqn.train."
        )
    with path.open("rb") as file:
        if file.read(len(_PARQUET)) == _PARQUET or path.suffix.lower() == ".parquet":
            return ParquetTable(path)
    return CsvTable(path, wanted, encoding)


class Sheet(MemoryTable):
    """The sheet of a workbook that names most of the `wanted` columns, or else the longest."""

    def __init__(self, path: Path, wanted: Sequence[str]) -> None:
        try:
            import python_calamine as calamine
        except ModuleNotFoundError:
            raise UserError('a workbook needs: pip install "dqn[data]"') from None
        try:
            with calamine.CalamineWorkbook.from_path(path) as book:
                sheets = {}
                for name in book.sheet_names:
                    sheet = book.get_sheet_by_name(name, load_merged_cells=False)
                    sheets[name] = sheet.to_python(skip_empty_area=False)
        except (calamine.CalamineError, OSError) as error:
            raise UserError(f"{path} cannot be read as a workbook: {first_line(error)}.") from None
        sheets = {name: rows for name, rows in sheets.items() if rows}
        if not sheets:
            raise UserError(f"{path} is empty.")

        def fit(place: tuple[str, int]) -> tuple[int, ...]:
            rows, at = sheets[place[0]], place[1]
            names = {plain(str(cell)) for cell in rows[at]} - {""}
            return sum(plain(name) in names for name in wanted), len(names) > 2, len(rows), -at

        tops = {name: range(min(len(rows), LINES_ABOVE_HEADER)) for name, rows in sheets.items()}
        name, self._header = max(((name, at) for name in tops for at in tops[name]), key=fit)
        columns = list(zip(*sheets.pop(name)[self._header :], strict=True))
        arrays = [as_arrow([_cell(each) for each in column[1:]] or [None]) for column in columns]
        super().__init__(pa.table(arrays, names=[str(column[0]) for column in columns]))
        self.name = path.name
        if self._header:
            self.notes += (f"the header is row {self._header + 1}; what is above it is not read",)
        if sheets:
            self.notes += (f"only the sheet {name} is read, and not {listed(sheets)}",)

    def row(self, number: int) -> str:
        return f"row {self._header + 2 + number:,}"


def _cell(value: Any) -> Any:
    """A time at midnight comes as a date, and every number as a float."""
    if type(value) is datetime.date:
        return datetime.datetime.combine(value, datetime.time())
    if isinstance(value, float) and value.is_integer() and abs(value) < 2**53:
        return int(value)
    return None if value == "" else value


class JsonLines(MemoryTable):
    """An object for each row. The keys of inner objects become columns such as `state.stock`."""

    def __init__(self, path: Path) -> None:
        try:
            with pa.input_stream(path) as stream:
                text = re.sub(rb'(": ?)NaN\b', rb"\1null", stream.read())  # as Python writes it
            options = pyarrow.json.ReadOptions(use_threads=False)
            table = pyarrow.json.read_json(pa.BufferReader(text), options)
        except (pa.ArrowException, OSError) as error:
            raise UserError(
                f"{path.name} is not JSON Lines, with an object on each line and one type for "
                f"each key: {first_line(error)}."
            ) from None
        while any(map(pa.types.is_struct, table.schema.types)):
            table = table.flatten()
        super().__init__(table)
        self.name = path.name

    def row(self, number: int) -> str:
        return f"object {number + 1:,}"


class ParquetFolder(BlockTable):
    """Parquet files, in folders such as `month=3` whose names are columns too."""

    def __init__(self, path: Path) -> None:
        from pyarrow import dataset

        self.name, self._path = path.name, path
        try:
            found = dataset.dataset(path, format="parquet", partitioning="hive")
            self._files = sorted(found.get_fragments(), key=lambda file: _numbered(file.path))
            # A column that is blank in the first file has no type there, or is left out of it.
            schemas = [found.schema, *(file.physical_schema for file in self._files)]
            self._schema = pa.unify_schemas(schemas, promote_options="permissive")
            self.size = found.count_rows()
        except (pa.ArrowException, OSError) as error:
            raise UserError(
                f"{path} is no Minari data set, nor a folder of Parquet files alone: "
                f"{first_line(error)}."
            ) from None
        if not self._files:
            raise UserError(f"{path} is a folder with no Parquet file, and no Minari data set.")
        self.names = [tidy(name) for name in self._schema.names]
        self.declared = declared_kinds(self._schema)
        stored = {name for schema in schemas[1:] for name in schema.names}
        self.partitions = [at for at, name in enumerate(self._schema.names) if name not in stored]
        self.notes = (f"its {len(self._files):,} files are read in the order of their names",)

    def blocks(self) -> Iterator[Block]:
        start = 0
        for file in self._files:
            try:
                for batch in file.to_batches(self._schema, batch_readahead=0, use_threads=False):
                    yield Block(list(map(decoded, batch.columns)), start + np.arange(len(batch)))
                    start += len(batch)
            except (pa.ArrowException, OSError) as error:
                raise UserError(f"{file.path} is damaged: {error}") from None


def _numbered(name: str) -> list[Any]:
    """By this key, `month=9` comes before `month=10`."""
    return [int(part) if at % 2 else part for at, part in enumerate(re.split(r"(\d+)", name))]
