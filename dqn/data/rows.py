"""Turns a table's rows into the observations of an agent that has learnt from the table."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from dqn.common.errors import UserError, suggestion
from dqn.data.names import BLANK, MISSING, Names, category, is_missing, listed
from dqn.envs.dimensions import dimensions_of
from dqn.envs.fields import Field
from dqn.envs.spaces import Spaces, TableColumn

NUMBERS, CATEGORIES = "numbers", "categories"


def fields_for(
    columns: Sequence[TableColumn], low: np.ndarray, high: np.ndarray
) -> tuple[Field, ...]:
    """One vector if all features are numbers, and otherwise a dict of numbers and categories.

    Args:
        columns: The features.
        low: The least value of each of the N features that are numbers, [N].
        high: The greatest, [N].
    """
    sizes = np.array([len(column.categories) for column in columns if column.categories], float)
    fields = [Field((NUMBERS,) if len(sizes) else (), "float32", low, high)] if len(low) else []
    if len(sizes):
        fields.append(Field((CATEGORIES,), "int64", 0 * sizes, sizes - 1, categorical=True))
    return tuple(fields)


def observation_of(spaces: Spaces, row: Any) -> Any:
    """The observation for one row of features.

    Args:
        spaces: Spaces that have `columns`.
        row: The features in the table's order, or anything that gives them by name: a dict, a
            pandas row or a named tuple. Other names are passed over.
    """
    if (named := with_names(row)) is not None:
        values = _by_name(spaces, named)
    else:
        values = list(np.atleast_1d(row if isinstance(row, np.ndarray) else np.array(row, object)))
    _require_width(spaces, np.shape(np.array(values, object)))
    batch = _encoded(spaces, [[value] for value in values], many=False)
    return {key: part[0] for key, part in batch.items()} if isinstance(batch, dict) else batch[0]


def observations_of(spaces: Spaces, rows: Any) -> Any:
    """As `observation_of`, for a DataFrame, a dict of columns, a 2-D array or a list of rows."""
    if (named := with_names(rows)) is not None:
        return _encoded(spaces, _by_name(spaces, named), many=True)
    if isinstance(rows, list | tuple):
        each = []
        for at, row in enumerate(rows):
            try:
                each.append(observation_of(spaces, row))
            except UserError as error:
                raise UserError(f"row {at}: {error}") from None
        return each
    array = np.asarray(rows)
    if array.ndim == len(spaces.columns) == 1:
        array = array[:, None]
    if array.ndim != 2:
        raise UserError(f"act_batch takes a row for each case, not an array of {array.shape}.")
    _require_width(spaces, array.shape[1:])
    return _encoded(spaces, list(array.T), many=True)


def encoding_of(spaces: Spaces) -> dict[str, Any]:
    """What the numbers in a model's inputs and outputs stand for. It is empty for an env's agent.

    Returns:
        Under `inputs`, the columns of each input in order, with the categories of those that have
        them. Under `actions`, the action that each entry of `q_values` is the value of, or
        the options of each dimension by its name.
    """
    if not spaces.columns:
        return {}
    inputs = {
        field.name: [
            {"name": column.name}
            | ({"categories": column.categories} if column.categories else {})
            | ({"may_be_nan": True} if column.fill is not None else {})
            for column in spaces.columns
            if bool(column.categories) == field.categorical
        ]
        for field in spaces.fields
    }
    if spaces.actions.arrays:
        options = {each.name: each.options for each in dimensions_of(spaces.actions)}
        return {"inputs": inputs, "actions": options}
    actions = [spaces.actions.decode(index) for index in range(spaces.actions.count)]
    return {"inputs": inputs, "actions": actions}


def as_cells(action: Any) -> Any:
    """One action, with each of its columns' values as a plain number or text."""
    if isinstance(action, dict):
        return {name: as_cells(value) for name, value in action.items()}
    is_one = isinstance(action, np.ndarray | np.generic) and not action.ndim
    return action.item() if is_one else action


def with_names(rows: Any) -> Any:
    """A row or a table as something with `keys`, or None if its values have no names."""
    if isinstance(rows, Mapping):
        return rows
    if hasattr(rows, "_asdict"):
        return rows._asdict()
    if hasattr(rows, "keys"):  # pandas numbers what has no names.
        return rows if any(isinstance(key, str) for key in list(rows.keys())) else None
    if hasattr(rows, "columns"):  # polars and Arrow
        import pyarrow as pa

        return pa.table(rows).to_pydict()
    return None


def _by_name(spaces: Spaces, row: Any) -> list[Any]:
    keys = list(row.keys())
    names, values = Names([str(key) for key in keys]), []
    for column in spaces.columns:
        if (at := names.find(column.name)) is None:
            raise UserError(f"the feature {column.name!r} is missing. {_takes(spaces)}")
        values.append(row[keys[at]])
    return values


def _require_width(spaces: Spaces, shape: tuple[int, ...]) -> None:
    if shape != (len(spaces.columns),):
        found = f"{shape[0]} values" if len(shape) == 1 else f"shape {shape}"
        raise UserError(f"the row has {found}. {_takes(spaces)}")


def _takes(spaces: Spaces) -> str:
    names = listed((column.name for column in spaces.columns), 24)
    return f"This agent takes {len(spaces.columns)}: {names}."


def _encoded(spaces: Spaces, values: Sequence[Any], many: bool) -> Any:
    parts: dict[str, list[np.ndarray]] = {NUMBERS: [], CATEGORIES: []}
    for column, cells in zip(spaces.columns, values, strict=True):
        if np.ndim(cells) != 1 or len(cells) != len(values[0]):
            raise UserError(f"the feature {column.name!r} must have one value for each row.")
        key, encode = (CATEGORIES, _places) if column.categories else (NUMBERS, _numbers)
        parts[key].append(encode(column, list(cells), many))
    arrays = {key: np.stack(part, 1) for key, part in parts.items() if part}
    return arrays if CATEGORIES in arrays else arrays[NUMBERS]


def _numbers(column: TableColumn, cells: list[Any], many: bool) -> np.ndarray:
    numbers = np.array([_number(cell) for cell in cells], np.float64)
    for at in np.flatnonzero(~(np.abs(numbers) <= np.finfo(np.float32).max)).tolist():
        is_blank = str(cells[at]).strip().lower() in ("", "none", "na", *MISSING)
        if column.fill is None or not is_blank:
            raise UserError(
                f"{f'row {at}: ' * many}{column.name} must be a number, not '{cells[at]}'."
                + " It was never blank in the data that the agent learnt from." * is_blank
            )
    return numbers.astype(np.float32)


def _number(cell: Any) -> float:
    """Text counts too: a NumPy array that holds a category holds its numbers as text."""
    if isinstance(cell, str) and cell.strip().lower() in ("true", "false"):
        return float(cell.strip().lower() == "true")
    try:
        return float(cell)
    except (TypeError, ValueError):
        return np.nan


def _places(column: TableColumn, cells: list[Any], many: bool) -> np.ndarray:
    if BLANK in column.places:
        cells = [BLANK if is_missing(cell) else cell for cell in cells]
    places = np.array([column.places.get(category(cell), -1) for cell in cells], np.int64)
    if (places < 0).any():
        at = int(places.argmin())
        raise UserError(f"{f'row {at}: ' * many}{unseen(column, category(cells[at]))}")
    return places


def unseen(column: TableColumn, value: str) -> str:
    return (
        f"the agent has never seen {value!r} as {column.name}. It knows "
        f"{listed(column.categories)}.{suggestion(value, column.categories)}"
    )
