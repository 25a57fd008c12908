"""Reads actions that have a column for each dimension, or that are continuous."""

import numpy as np

from dqn.common.errors import UserError
from dqn.data.names import Names, category, listed, setting
from dqn.data.tables import cells
from dqn.data.tables.blocks import Block
from dqn.data.tables.categories import Categories, most_values
from dqn.data.tables.features import actions_named, are_numbers
from dqn.data.tables.reader import TableReader
from dqn.envs.action_arrays import LEVELS, ActionArray
from dqn.envs.actions import MAX_ACTIONS, Actions
from dqn.envs.dimensions import dimensions_of

_FEW_AMOUNTS = 20  # So many numbers with fractions may well be a list to choose from.


class ActionColumns:
    """The columns that hold the dimensions of `actions`: by name, or else in the order given.

    Attributes:
        names: What the table calls each dimension, in the names of its mask columns.
    """

    def __init__(self, reader: TableReader, actions: Actions) -> None:
        self._reader, self.actions, self._dimensions = reader, actions, dimensions_of(actions)
        columns = reader.layout.actions
        names = [_name(reader, at) for at in columns]
        found = [Names(names).find(each.name) for each in self._dimensions]
        places = [at for at in found if at is not None]
        if not places and (len(names) == 1 or all(x.is_numbered for x in self._dimensions)):
            places = list(range(len(names)))
        if not len(places) == len(found) == len(names):
            wanted = [f"action_{each.name}" for each in self._dimensions]
            raise UserError(
                f"{reader.table.name} has the action in {listed(names)}, but the agent takes "
                f"{listed(self._dimensions)}. Give it a column for each, as in "
                f"{setting('columns.action', wanted[:12])}."
            )
        self.names, self._columns = [names[at] for at in places], [columns[at] for at in places]
        self._labels = {
            at: _categories(reader, at, list(map(category, each.options)))
            for at, each in zip(self._columns, self._dimensions, strict=True)
            if not each.ordered
        }

    def indices(self, block: Block) -> np.ndarray:
        """The action of each row. A quantity counts as the nearest of its dimension's options."""
        choices = []
        for at, dimension in zip(self._columns, self._dimensions, strict=True):
            if at in self._labels:
                choices.append(self._labels[at].places(block, at))
                continue
            options = dimension.options
            line = ActionArray((), (), "", (options[0],), (options[-1],), (len(options),), True)
            places = line.choices(self._reader.numbers(block, at))[:, 0]
            with self._reader.column(block, at) as column:
                cells.require(~np.isnan(places), column, f"is outside the range of {dimension}.")
            choices.append(places.round().astype(np.int64))
        return self.actions.index(np.stack(choices, 1))


def own_actions(reader: TableReader, named: bool) -> Actions | None:
    """Those that the table shows, or None if its one column holds a list of actions.

    `named` says whether `data.actions` gives that list.
    """
    layout = reader.layout
    if not layout.by_dimension:
        at = layout.actions[0]
        if named or layout.masks or not _starts_with_fractions(reader, at):
            return None
        seen, rows = _distinct(reader, [at])
        is_list = len(seen[at]) <= min(MAX_ACTIONS, most_values(rows))
        return None if is_list else _actions([_quantities((), (), [seen[at]])])
    seen, _ = _distinct(reader, [at for at in layout.actions if not _is_text(reader, at)])
    names = [reader.table.names[at] for at in layout.actions]
    fractions = {at for at, values in seen.items() if (values % 1).any()}
    if names == [f"action_{at}" for at in range(len(seen))]:  # as in a Box or a MultiDiscrete
        if len(fractions) == len(seen):
            return _actions([_quantities((), (len(seen),), list(seen.values()))])
        if not fractions and max(map(np.ptp, seen.values())) < MAX_ACTIONS:
            return _actions([_whole_numbers(reader, seen)])
    arrays = []
    for at, name in zip(layout.actions, names, strict=True):
        path = (name,) if len(names) > 1 else ()
        if at in fractions and len(seen[at]) > _FEW_AMOUNTS and not _masked(reader, at):
            arrays.append(_quantities(path, (), [seen[at]]))
        else:
            arrays.append(_labels(reader, at, path))
    return _actions(arrays)


def _actions(arrays: list[ActionArray]) -> Actions:
    sizes = tuple(size for array in arrays for size in array.sizes)
    shape, dtype = ((), "object") if arrays[0].path else (arrays[0].shape, arrays[0].dtype)
    return Actions.made_of(shape, sizes, (0,) * len(sizes), dtype, "joined", (), tuple(arrays))


def _quantities(
    path: tuple[str, ...], shape: tuple[int, ...], seen: list[np.ndarray]
) -> ActionArray:
    low, high = (tuple(float(values[end]) for values in seen) for end in (0, -1))
    sizes = tuple(LEVELS if len(values) > 1 else 1 for values in seen)
    return ActionArray(path, shape, "float64", low, high, sizes, ordered=True)


def _whole_numbers(reader: TableReader, seen: dict[int, np.ndarray]) -> ActionArray:
    """Each dimension runs from the least to the greatest number that its cells or masks name."""
    options = [
        [*values, *(int(name) for name in _masked(reader, at) if name.lstrip("-").isdecimal())]
        for at, values in seen.items()
    ]
    low, high = (tuple(int(end(each)) for each in options) for end in (min, max))
    sizes = tuple(last - first + 1 for first, last in zip(low, high, strict=True))
    return ActionArray((), (len(seen),), "int64", low, high, sizes)


def _labels(reader: TableReader, at: int, path: tuple[str, ...]) -> ActionArray:
    categories, rows = _categories(reader, at, _masked(reader, at)), 0
    for block in reader.steps():
        rows += len(categories.places(block, at))
    own = actions_named(reader, categories.finish(rows)[0])
    [array] = own.parts
    return ActionArray(path, (), own.dtype, array.low, array.high, own.sizes, labels=own.labels)


def _categories(reader: TableReader, at: int, known: list[str]) -> Categories:
    if not are_numbers(reader, known):
        reader.text.add(at)
    return Categories(reader, at, known, MAX_ACTIONS)


def _name(reader: TableReader, at: int) -> str:
    return reader.table.names[at].removeprefix("action_")


def _masked(reader: TableReader, at: int) -> list[str]:
    """The options of a column that its mask columns, `action_mask_COLUMN_OPTION`, name."""
    starts, own = [f"{_name(reader, x)}_" for x in reader.layout.actions], f"{_name(reader, at)}_"
    return [
        category(mask.removeprefix(own))
        for mask in reader.layout.masks
        if max(filter(mask.startswith, starts), key=len, default=None) == own
    ]


def _is_text(reader: TableReader, at: int) -> bool:
    return at in reader.text or at in reader.declared_categories


def _starts_with_fractions(reader: TableReader, at: int) -> bool:
    """Most tables have none, and are spared a further pass."""
    numbers = cells.as_numbers(next(reader.steps()).columns[at], reader.decimal)
    return not _is_text(reader, at) and bool((numbers[np.isfinite(numbers)] % 1).any())


def _distinct(reader: TableReader, columns: list[int]) -> tuple[dict[int, np.ndarray], int]:
    """Each column's different numbers in order, and the rows. Of too many, the ends are kept."""
    found, rows = dict.fromkeys(columns, np.zeros(0)), 0
    for block in reader.steps() if columns else ():
        rows += len(block.rows)
        for at in columns:
            values = np.union1d(found[at], reader.numbers(block, at))
            found[at] = np.delete(values, slice(MAX_ACTIONS, -MAX_ACTIONS))
    return found, rows
