"""The `data` node of a config."""

import functools
import importlib.util
import io
import os
from collections.abc import Callable, Mapping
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
    from dqn.data.tables.keys import TableKeys


Name = str | int | float


class DataSet:
    """Says where logged steps are and how to read them. Nothing is read before `load`.

    Args:
        source: A CSV, Excel, JSON Lines or Parquet file, a folder of Parquet files, the id or
            folder of a local Minari data set, a DataFrame, a dict of columns, or a `Log`.
        columns: The table's own names for `action`, `reward`, `terminated`, `truncated`,
            `episode`, `turn_passed` and `action_probability`, and as `step` the column that orders
            each episode's rows. False says that the table has no such column, whatever its names
            suggest. `action` may be a list, with a column for each dimension.
        ignore: The columns to leave out, with their twins.
        categories: The columns that hold categories, although some or all cells are numbers.
        keep: The columns that were known before the action, although they seem to tell its outcome.
        actions: The names of the actions, in order. With an env, they stand for its actions.
        unfinished: Whether an episode with no end is refused, or counts as truncated. With "infer",
            it counts as terminated if it stops well before the log does.
        decimal: The decimal mark of a text file in which no number shows it.
        encoding: That of a text file which is not Unicode.
        format_2: Set in runs that were stored in format 2. They can resume only on the very data
            that they began with, so their tables are read as they were then, misreadings included.
        dates: The order of the `step` column's dates, if none of them shows it.
    """

    @checked
    def __init__(
        self,
        source: Any = None,
        columns: dict[str, StrictBool | Name | list[Name] | None] | None = None,
        ignore: list[Name] | Name | None = None,
        categories: list[Name] | Name | None = None,
        actions: list[Name] | None = None,
        unfinished: Literal["refuse", "truncate", "infer"] = "refuse",
        decimal: Literal["point", "comma"] | None = None,
        encoding: str | None = None,
        keep: list[Name] | Name | None = None,
        format_2: bool = False,
        dates: Literal["day_first", "month_first", "year_first"] | None = None,
    ) -> None:
        self.source = source
        roles: dict[str, str | list[str] | bool] = {}
        for role, name in (columns or {}).items():
            if role not in ROLES:
                raise UserError(f"unknown key 'data.columns.{role}'.{suggestion(role, ROLES)}")
            if isinstance(name, list) and name and role == "action":
                roles[role] = _names(name)
            elif isinstance(name, list) or name is True or (name is False and role in REQUIRED[:2]):
                raise UserError(f"data.columns.{role} must be the name of a column.")
            elif name is not None:
                roles[role] = name is not False and str(name)
        labels = [category(name) for name in actions or ()]
        if len(set(labels)) < len(labels):
            raise UserError("data.actions has a name twice.")
        try:
            encoding = io.TextIOWrapper(io.BytesIO(), encoding).encoding if encoding else None
        except LookupError:
            raise UserError(f"data.encoding={encoding} is unknown. Is cp1252 meant?") from None
        self._unfinished, self._format_2 = unfinished, format_2
        self._table_keys: dict[str, Any] = {
            "columns": roles,
            "ignore": _names(ignore),
            "categories": _names(categories),
            "keep": _names(keep),
            "actions": labels,
            "decimal": decimal,
            "dates": dates,
            "encoding": encoding,
        }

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
            raise UserError("data.source needs a value: a table's file, or a Minari id.")
        if (path := self.path) and not path.exists():
            if _is_id(self.source):
                raise UserError(
                    f"there is no file {self.source}, and no Minari data set at {path}. Nothing is "
                    f"downloaded for you; for a public one, run: minari download {self.source}"
                )
            beside = os.listdir(path.parent) if path.parent.is_dir() else ()  # noqa: PTH208
            moved = " If a run's data has moved, resume it with data.source=FILE."
            raise UserError(f"there is no file {path}.{suggestion(path.name, beside) or moved}")
        if path and self.is_minari:
            for key in (key for key, value in self._table_keys.items() if value):
                raise UserError(f"data.{key} goes with a table, not with a Minari data set.")
            if self._unfinished == "infer":
                raise UserError("data.unfinished=infer goes with a table, which has a clock.")
            return minari_sets.read_minari(path, spaces, self._unfinished == "truncate")
        require_arrow()
        from dqn.data.tables.keys import TableKeys
        from dqn.data.tables.review import read_or_refuse

        keys = TableKeys(**self._table_keys, unfinished=self._unfinished, format_2=self._format_2)
        return read_or_refuse(self._table_reading(spaces), keys)

    @property
    def is_minari(self) -> bool:
        folders = (self.path, self.path / "data") if self.path else ()
        return any((folder / "metadata.json").is_file() for folder in folders)

    def _table_reading(self, spaces: Spaces | None) -> Callable[["TableKeys"], Log]:
        from dqn.data.tables.blocks import BlockTable, MemoryTable
        from dqn.data.tables.files import open_table
        from dqn.data.tables.layout import layout_of
        from dqn.data.tables.reader import TableReader
        from dqn.data.tables.table_log import read_log

        @functools.cache  # A workbook takes long to open.
        def opened(encoding: str | None) -> BlockTable:
            if self.path:
                wanted = [str(self._table_keys["columns"].get(role) or role) for role in REQUIRED]
                return open_table(self.path, wanted, encoding)
            if not (isinstance(self.source, Mapping) or hasattr(self.source, "__arrow_c_stream__")):
                raise UserError(
                    "data must be a file, a Minari id, a DataFrame or a dict of columns, not a "
                    f"{type(self.source).__name__}."
                )
            return MemoryTable(self.source)

        def read(keys: "TableKeys") -> Log:
            table = opened(keys.encoding)
            given = spaces or (None if keys.ignore or keys.categories else table.spaces)
            return read_log(TableReader(table, layout_of(table, keys), own=given is None), given)

        return read


def require_arrow() -> None:
    if importlib.util.find_spec("pyarrow") is None:
        raise UserError('a table of logged steps needs: pip install "dqn[data]"')


def _is_id(source: str | os.PathLike[str]) -> bool:
    return bool(minari_sets.ID.fullmatch(os.fspath(source))) and not Path(source).exists()


def _names(names: list[Name] | Name | None) -> list[str]:
    return [] if names is None else list(map(str, names if isinstance(names, list) else [names]))
