"""Matches a table's features and actions with spaces: those of an env, a run, or its own."""

import math
import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from dqn.common.errors import UserError
from dqn.data.names import (
    OBSERVATION,
    Names,
    action_names,
    category,
    field_columns,
    field_name,
    has_keys,
    listed,
    places_by_name,
)
from dqn.data.rows import fields_for
from dqn.data.tables.categories import Categories
from dqn.data.tables.layout import Pair
from dqn.data.tables.reader import TableReader
from dqn.envs.actions import MAX_ACTIONS, Actions
from dqn.envs.fields import Field
from dqn.envs.spaces import Spaces, TableColumn


class Feature(NamedTuple):
    """A column and its twin, and where in a field of the observation they go."""

    pair: Pair
    field: int
    span: slice  # of the field's numbers
    categories: Categories | None
    blanks: bool = False  # whether a number may be missing


def entries_of(reader: TableReader) -> list[tuple[str, Pair]]:
    """The name and the column of each number or category in a row. A list gives several."""
    names, entries = reader.table.names, []
    for pair in reader.layout.features:
        if pair.now in reader.widths:
            entries += [(f"{names[pair.now]}_{at}", pair) for at in range(reader.widths[pair.now])]
        else:
            entries.append((names[pair.now], pair))
    return entries


def own_columns(reader: TableReader) -> tuple[TableColumn, ...]:
    """The table's features, with a stand-in for the categories that are yet to be read."""
    return tuple(
        TableColumn(name, ("",) * (at in reader.text)) for name, (at, _) in entries_of(reader)
    )


def unbounded(columns: Sequence[TableColumn]) -> tuple[Field, ...]:
    ends = np.full(sum(not column.categories for column in columns), np.inf)
    return fields_for(columns, -ends, ends)


def by_columns(reader: TableReader, columns: Sequence[TableColumn], known: bool) -> list[Feature]:
    """The features that go by `columns`, which are the table's own or, if `known`, a run's."""
    table, entries = reader.table, entries_of(reader)
    finder, features, used = Names([name for name, _ in entries]), [], set[int]()
    counts, has_numbers = [0, 0], any(not column.categories for column in columns)
    for index, column in enumerate(columns):
        if (at := finder.find(column.name) if known else index) is None:
            names = listed(column.name for column in columns)
            raise UserError(f"{table.name} has no column {column.name!r}. The agent takes {names}.")
        pair, is_text = entries[at][1], bool(column.categories)
        if pair.now not in used:
            used.add(pair.now)
            values = column.categories if known else ()
            span = slice(counts[is_text], counts[is_text] + reader.widths.get(pair.now, 1))
            categories = Categories(reader, pair.now, values) if is_text else None
            blanks = pair.now not in reader.widths and (not known or column.fill is not None)
            features.append(Feature(pair, int(is_text and has_numbers), span, categories, blanks))
        counts[is_text] += 1
    if spare := [table.names[at] for at, _ in reader.layout.features if at not in used]:
        reader.layout.notes.append(f"the agent does not take {listed(spare)}")
    return features


def by_fields(reader: TableReader, fields: Sequence[Field]) -> list[Feature]:
    """The features that fill an env's fields: by name, or else in the table's order."""
    table, entries = reader.table, entries_of(reader)
    for name, pair in entries:
        if pair.now in reader.text:
            ignoring = reader.layout.keys.adding("ignore", table.names[pair.now])
            raise UserError(
                f"{table.name} has categories in column {name!r}, but the env's observations are "
                f"numbers. Give those, or leave it out with {ignoring}."
            )
    wanted = [
        (name, index, at)
        for index, field in enumerate(fields)
        for at, name in enumerate(field_columns(field))
    ]
    if len(entries) != len(wanted):
        raise UserError(
            f"{table.name} has {len(entries):,} features ({listed(name for name, _ in entries)}), "
            f"but the env's observation has {len(wanted):,} numbers."
            + " Leave the others out with data.ignore."
            * (len(entries) > len(wanted))
        )
    places = places_by_name(fields, [name for name, _ in entries])
    unnamed = None in places and not reader.layout.keys.format_2
    if unnamed and has_keys(fields):
        # Gymnasium sorts a dict's keys, so the table's order is unlikely to be the env's.
        raise UserError(
            f"the env's observation is a dict, so the features of {table.name} must be named after "
            f"its keys: {listed(name.removeprefix(OBSERVATION + '_') for name, *_ in wanted)}."
        )
    if unnamed:
        if (named := [at for at in places if at is not None]) != sorted(named):
            raise UserError(
                f"only some features of {table.name} are named after the env's observation, and "
                f"those are in another order. Name them all: {listed(name for name, *_ in wanted)}."
            )
        if len(entries) > 1:
            names = listed(name for name, _ in entries)
            reader.layout.notes.append(f"the env's observation is taken to be, in order: {names}")
    features, used = [], set[int]()
    order = range(len(wanted)) if None in places else places
    for place, (_, index, at) in zip(order, wanted, strict=True):
        assert place is not None
        if (pair := entries[place][1]).now not in used:
            used.add(pair.now)
            span = slice(at, at + reader.widths.get(pair.now, 1))
            if span.stop > math.prod(fields[index].shape):
                name = table.names[pair.now]
                raise UserError(f"{name!r} has more numbers than {field_name(fields[index])} has.")
            features.append(Feature(pair, index, span, None))
    return features


def action_categories(
    reader: TableReader, actions: Actions | None, given: Sequence[str]
) -> Categories:
    """Numbers the action column, by `data.actions`, the env's or run's actions, or the masks."""
    at, known = reader.layout.roles["action"], list(given)
    if actions is None:
        known = known or [category(name) for name in reader.layout.masks]
    elif known and (len(known) != actions.count or actions.labels):
        if sorted(known) != sorted(action_names(actions)):
            names = listed(action_names(actions))
            raise UserError(f"data.actions has {len(known)} names, but the actions are {names}.")
        known = action_names(actions)
    elif not known:
        if at in reader.text and at not in reader.layout.categories and not actions.labels:
            raise UserError(
                f"{reader.table.name} has actions that are text, but the env numbers its "
                f"{actions.count}. List their names in the env's order: 'data.actions=[A,B,...]'."
            )
        known = action_names(actions)
    if not are_numbers(reader, known):
        reader.text.add(at)
    return Categories(reader, at, known, MAX_ACTIONS)


def actions_named(reader: TableReader, names: Sequence[str]) -> Actions:
    """The actions that have these names. A policy answers in numbers, if they all are."""
    if not are_numbers(reader, names):
        return Actions((), (len(names),), (0,), "str", labels=tuple(names))
    if not all(name.removeprefix("-").isdecimal() for name in names):
        return Actions((), (len(names),), (0,), "float64", labels=tuple(map(float, names)))
    numbers = tuple(map(int, names))
    if numbers == tuple(range(numbers[0], numbers[0] + len(numbers))):
        return Actions((), (len(names),), numbers[:1])
    return Actions((), (len(names),), (0,), labels=numbers)


def are_numbers(reader: TableReader, names: Sequence[str]) -> bool:
    """Whether all are ids that an int64 holds, or numbers that a float holds."""
    are_ids = all(re.fullmatch(r"0|-?[1-9]\d*", name) and abs(int(name)) < 2**63 for name in names)
    return (are_ids and not reader.layout.keys.format_2) or all(map(_is_number, names))


def _is_number(name: str) -> bool:
    """Whether it is a number in the spelling that `category` gives it."""
    try:
        return math.isfinite(float(name)) and category(float(name)) == name
    except ValueError:
        return False


def mask_columns(reader: TableReader, names: Sequence[str], spaces: Spaces | None) -> list[Pair]:
    """The columns that say whether each of the actions `names` is legal, if they are to be used."""
    masks, notes = reader.layout.masks, reader.layout.notes
    if spaces is not None and bool(masks) != spaces.masked:
        if masks:
            notes.append("the action_mask_ columns are not read, as the agent takes no masks")
        elif not spaces.mask_fields:
            notes.append("there are no action_mask_ columns, so every action counts as legal")
        return []
    finder, pairs = Names(list(masks)), list(masks.values())
    places = [finder.find(name) for name in names] if masks else []
    if None in places or len(places) != len(masks):
        raise UserError(
            f"{reader.table.name} has action_mask_ columns for {listed(masks)}, but must have one "
            f"for each action: {listed(names)}."
        )
    return [pairs[at] for at in places if at is not None]
