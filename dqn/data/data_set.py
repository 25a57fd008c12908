"""The `data` node of a config."""

import importlib.util
import io
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from pydantic import StrictBool

from dqn.common.checks import checked
from dqn.common.errors import UserError, suggestion
from dqn.data import minari_sets
from dqn.data.log import Log
from dqn.data.names import REQUIRED, ROLES, category
from dqn.envs.spaces import Spaces

if TYPE_CHECKING:
    from dqn.data.tables.blocks import BlockTable

_PARQUET = b"PAR1"
_UNREAD = re.compile(r"\.(xls[xm]?|ods|numbers|jsonl?|np[yz]|pkl|h5|hdf5|zip|feather)")
_TABLE_KEYS = ("columns", "ignore", "categories", "keep", "actions", "decimal", "encoding")

Name = str | int | float


class DataSet:
    """Says where logged steps are and how to read them. Nothing is read before `load`.

    Args:
        source: A CSV or Parquet file, the id or folder of a local Minari data set, a DataFrame, a
            dict of columns, or a `Log`.
        columns: The table's own names for `action`, `reward`, `terminated`, `truncated`,
            `episode` and `turn_passed`, and as `step` the column that orders each episode's rows.
            False says that the table has no such column, whatever its names suggest. `action` may
            be a list, with a column for each dimension.
        ignore: The columns to leave out, with their twins.
        categories: The columns that hold categories, although some or all cells are numbers.
        keep: The columns that were known before the action, although they seem to tell its outcome.
        actions: The names of the actions, in order. With an env, they stand for its actions.
        unfinished: Whether an episode with no end is refused, or counts as truncated.
        decimal: The decimal mark of a text file in which no number shows it.
        encoding: That of a text file which is not Unicode.
        format_2: Set in runs that were stored in format 2. They can resume only on the very data
            that they began with, so their tables are read as they were then, misreadings included.
    """

    @checked
    def __init__(
        self,
        source: Any = None,
        columns: dict[str, StrictBool | Name | list[Name] | None] | None = None,
        ignore: list[Name] | Name | None = None,
        categories: list[Name] | Name | None = None,
        actions: list[Name] | None = None,
        unfinished: Literal["refuse", "truncate"] = "refuse",
        decimal: Literal["point", "comma"] | None = None,
        encoding: str | None = None,
        keep: list[Name] | Name | None = None,
        format_2: bool = False,
    ) -> None:
        self.source, self._keep_unfinished = source, unfinished == "truncate"
        self._columns: dict[str, str | list[str] | bool] = {}
        for role, name in (columns or {}).items():
            if role not in ROLES:
                raise UserError(f"unknown key 'data.columns.{role}'.{suggestion(role, ROLES)}")
            if isinstance(name, list) and name and role == "action":
                self._columns[role] = _names(name)
            elif isinstance(name, list) or name is True or (name is False and role in REQUIRED[:2]):
                raise UserError(f"data.columns.{role} must be the name of a column.")
            elif name is not None:
                self._columns[role] = name is not False and str(name)
        self._ignore, self._categories = _names(ignore), _names(categories)
        self._keep, self._format_2 = _names(keep), format_2
        self._actions = [category(name) for name in actions or ()]
        if len(set(self._actions)) < len(self._actions):
            raise UserError("data.actions has a name twice.")
        self._decimal = decimal and {"point": ".", "comma": ","}[decimal]
        try:
            self._encoding = io.TextIOWrapper(io.BytesIO(), encoding).encoding if encoding else None
        except LookupError:
            raise UserError(f"data.encoding={encoding} is unknown. Is cp1252 meant?") from None

    @staticmethod
    def embed(node: dict[str, Any]) -> dict[str, Any]:
        """The node as a run stores it: with an absolute path, so that it resumes from anywhere."""
        source = node.get("source")
        if not isinstance(source, str | os.PathLike) or not source or _is_id(source):
            return node
        return node | {"source": str(DataSet(source).path)}

    @property
    def name(self) -> str:
        """The file's name or the Minari id, for people."""
        if not isinstance(self.source, str | os.PathLike):
            return type(self.source).__name__
        return os.fspath(self.source) if _is_id(self.source) else Path(self.source).name

    @property
    def path(self) -> Path | None:
        """The file or Minari folder as an absolute path, or None for data that is in memory."""
        if not isinstance(self.source, str | os.PathLike):
            return None
        name = os.fspath(self.source)
        if "://" in name:
            raise UserError(f"data.source={name} is an address. Download it, and give the file.")
        return minari_sets.folder_of(name) if _is_id(name) else Path(name).expanduser().absolute()

    def load(self, spaces: Spaces | None = None) -> Log:
        """Read and check all of the data.

        Args:
            spaces: Those of the env or of a stored run, which the data must fit. By default, they
                come from the data.

        Raises:
            UserError: The data cannot be read, is ambiguous, or cannot fit in memory.
        """
        if isinstance(self.source, Log):
            return self.source
        if self.source is None or (isinstance(self.source, str) and not self.source):
            raise UserError("data.source needs a value: a CSV or Parquet file, or a Minari id.")
        if (path := self.path) and not path.exists():
            if _is_id(self.source):
                raise UserError(
                    f"there is no file {self.source}, and no Minari data set at {path}. Nothing is "
                    f"downloaded for you; for a public one, run: minari download {self.source}"
                )
            beside = os.listdir(path.parent) if path.parent.is_dir() else ()  # noqa: PTH208
            moved = " If a run's data has moved, resume it with data.source=FILE."
            raise UserError(f"there is no file {path}.{suggestion(path.name, beside) or moved}")
        if path and path.is_dir():
            if not any((each / "metadata.json").is_file() for each in (path, path / "data")):
                raise UserError(f"{path} is a folder, but no Minari data set. Name one file.")
            for key in _TABLE_KEYS:
                if getattr(self, f"_{key}"):
                    raise UserError(f"data.{key} goes with a table, not with a Minari data set.")
            return minari_sets.read_minari(path, spaces, self._keep_unfinished)
        require_arrow()
        from dqn.data.tables.layout import ColumnKeys, layout_of
        from dqn.data.tables.reader import TableReader
        from dqn.data.tables.table_log import read_log

        table = self._table(path)
        keys = ColumnKeys(self._columns, self._ignore, self._categories, self._keep, self._format_2)
        if spaces is None and not (self._ignore or self._categories):
            spaces = table.spaces
        reader = TableReader(table, layout_of(table, keys), self._decimal, own=spaces is None)
        return read_log(reader, spaces, self._actions, self._keep_unfinished)

    def _table(self, path: Path | None) -> "BlockTable":
        from dqn.data.tables.blocks import MemoryTable, ParquetTable
        from dqn.data.tables.csv_table import CsvTable

        if path is None:
            if not (isinstance(self.source, Mapping) or hasattr(self.source, "__arrow_c_stream__")):
                raise UserError(
                    "data must be a file, a Minari id, a DataFrame or a dict of columns, not a "
                    f"{type(self.source).__name__}."
                )
            return MemoryTable(self.source)
        if not path.is_file():
            raise UserError(f"{path} is not a plain file. It is read twice, so save it first.")
        if _UNREAD.fullmatch(path.suffix.lower()):
            raise UserError(
                f"{path.name} is neither CSV nor Parquet. Save it as one of those, or pass a "
                "DataFrame to dqn.train."
            )
        with path.open("rb") as file:
            if file.read(len(_PARQUET)) == _PARQUET or path.suffix.lower() == ".parquet":
                return ParquetTable(path)
        wanted = [str(self._columns.get(role) or role) for role in REQUIRED]
        return CsvTable(path, wanted, self._encoding)


def require_arrow() -> None:
    if importlib.util.find_spec("pyarrow") is None:
        raise UserError('a table of logged steps needs: pip install "dqn[data]"')


def _is_id(source: str | os.PathLike[str]) -> bool:
    return bool(minari_sets.ID.fullmatch(os.fspath(source))) and not Path(source).exists()


def _names(names: list[Name] | Name | None) -> list[str]:
    return [] if names is None else list(map(str, names if isinstance(names, list) else [names]))
