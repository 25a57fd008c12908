"""A table as blocks of rows, from a Parquet file or from memory."""

import json
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from dqn.common.errors import UserError
from dqn.data.names import is_missing, tidy
from dqn.data.problems import Mend, TableProblem
from dqn.envs.spaces import Spaces

SPACES_KEY = b"dqn.spaces"
CATEGORY, PERIOD = "category", "period"
_BLOCK_CELLS = 1 << 19


class Block(NamedTuple):
    """Some rows of a table."""

    columns: list[pa.Array]
    rows: np.ndarray  # the number by which a person would find each row


class BlockTable:
    """Rows that can be gone through more than once, without ever being in memory all together.

    Attributes:
        name: What messages call it.
        names: The name of each column.
        size: The number of rows, or an estimate of it.
        notes: Sentences on what was passed over.
        spaces: The spaces that the file itself states, if it does.
        delimiter: What separates the cells of a text file.
        declared: The columns whose type says that they hold a `CATEGORY` or a `PERIOD`. Their
            cells do not show it, as both may be numbers.
        partitions: The columns by whose values the rows have been sorted into folders.
    """

    name: str
    names: list[str]
    size: int
    notes: tuple[str, ...] = ()
    spaces: Spaces | None = None
    delimiter = ","
    declared: Mapping[int, str] = {}
    partitions: Sequence[int] = ()

    def blocks(self) -> Iterator[Block]:
        raise NotImplementedError

    def row(self, number: int) -> str:
        return f"row {number:,} (counting from 0)"

    def error(
        self, row: int, column: int | None, problem: str, mend: Mend | None = None
    ) -> TableProblem:
        place = "" if column is None else f", column {self.names[column] or column + 1!r}"
        return TableProblem(f"{self.name}, {self.row(row)}{place}: {problem}", mend)


class ParquetTable(BlockTable):
    def __init__(self, path: Path) -> None:
        self.name, self._path = path.name, path
        with path.open("rb") as file:
            try:
                parquet = pq.ParquetFile(file)
                if described := (parquet.schema_arrow.metadata or {}).get(SPACES_KEY):
                    self.spaces = Spaces.from_description(json.loads(described))
                self.declared = declared_kinds(parquet.schema_arrow)
            except (pa.ArrowException, OSError, KeyError, TypeError, ValueError) as error:
                raise UserError(f"{path} is not a whole Parquet file: {error}") from None
        self.names = [tidy(name) for name in parquet.schema_arrow.names]
        self.size = parquet.metadata.num_rows
        self._cells = len(self.names)
        if self.size:
            group = parquet.metadata.row_group(0)
            values = sum(group.column(at).num_values for at in range(group.num_columns))
            self._cells = max(self._cells, values // max(1, group.num_rows))

    def blocks(self) -> Iterator[Block]:
        start, count = 0, max(1, _BLOCK_CELLS // self._cells)
        with self._path.open("rb") as file:
            try:
                # Without a buffer, a whole group of rows is read at once, however large it is.
                parquet = pq.ParquetFile(file, buffer_size=1 << 16, pre_buffer=False)
                for batch in parquet.iter_batches(count, use_threads=False):
                    yield Block(list(map(decoded, batch.columns)), start + np.arange(len(batch)))
                    start += len(batch)
            except (pa.ArrowException, OSError) as error:
                raise UserError(f"{self._path} is damaged: {error}") from None


class MemoryTable(BlockTable):
    """A pandas DataFrame, a dict of columns, or anything that Arrow can make a table of."""

    name = "the data"

    def __init__(self, source: Any) -> None:
        if hasattr(source, "iloc") and hasattr(source, "columns"):
            index = source.index
            named = [name for name in index.names if name and name not in source.columns]
            pairs = [(name, index.get_level_values(name).array) for name in named]
            pairs += [(name, column.array) for name, column in source.items()]
        elif isinstance(source, Mapping):
            pairs = [(name, getattr(column, "array", column)) for name, column in source.items()]
        else:
            table = pa.table(source)
            pairs = list(zip(table.column_names, table.columns, strict=True))
        self.names = [tidy(str(name)) for name, _ in pairs]
        self._columns = [column for _, column in pairs]
        sizes = [len(column) if hasattr(column, "__len__") else 1 for column in self._columns]
        self.size = sizes[0] if sizes else 0
        for name, size in zip(self.names, sizes, strict=True):
            if size != self.size:
                raise UserError(
                    f"the data's column {name!r} has {size:,} rows, and {self.names[0]!r} has "
                    f"{self.size:,}."
                )
        if self.size:
            types = [as_arrow(column[:1]).type for column in self._columns]
            self.declared = declared_kinds(pa.schema(zip(self.names, types, strict=True)))

    def blocks(self) -> Iterator[Block]:
        cells = sum(np.size(column[0]) for column in self._columns) if self.size else 1
        count = max(1, _BLOCK_CELLS // max(1, cells))
        for start in range(0, self.size, count):
            columns = [decoded(as_arrow(each[start : start + count])) for each in self._columns]
            yield Block(columns, start + np.arange(len(columns[0])))


def as_arrow(values: Any) -> pa.Array:
    if hasattr(values, "__arrow_c_stream__"):  # a column of Arrow's or of polars'
        return pa.chunked_array(values).combine_chunks()
    if isinstance(values[0], np.ndarray):
        values = [np.ravel(cell) if isinstance(cell, np.ndarray) else None for cell in values]
    try:
        array = pa.array(values, from_pandas=True)
    except (pa.ArrowException, OverflowError):  # Cells of several types are read as a CSV's are.
        array = pa.array([None if is_missing(cell) else str(cell) for cell in values])
    array = array.combine_chunks() if isinstance(array, pa.ChunkedArray) else array
    if pa.types.is_dictionary(array.type) and isinstance(array.dictionary, pa.ExtensionArray):
        # pandas' intervals and periods are named as they print, which is how a policy gets them.
        names = pa.array([str(each) for each in array.dictionary.to_pandas()], pa.string())
        return pa.DictionaryArray.from_arrays(array.indices, names)
    return array


def declared_kinds(schema: pa.Schema) -> dict[int, str]:
    # Parquet keeps a dictionary only of text, so for numbers pandas' own note is all there is.
    noted = (schema.pandas_metadata or {}).get("columns", ())
    dtypes = {
        each.get("field_name"): f"{each['pandas_type']} {each['numpy_type']}" for each in noted
    }
    declared = {}
    for at, field in enumerate(schema):
        dtype = dtypes.get(field.name, "")
        if pa.types.is_dictionary(field.type) or dtype.startswith("categorical"):
            declared[at] = CATEGORY
        elif "period[" in dtype or "pandas.period" in str(field.type):
            declared[at] = PERIOD
    return declared


def decoded(array: pa.Array) -> pa.Array:
    """The plain form of a column, of the several that Arrow has for the same content."""
    if pa.types.is_dictionary(array.type):
        return decoded(array.dictionary).take(array.indices)  # Arrow cannot take from a view.
    if isinstance(array, pa.ExtensionArray):
        array = array.storage
    is_text = array.type in (pa.large_string(), pa.string_view(), pa.null())
    return array.cast(pa.string()) if is_text else array
