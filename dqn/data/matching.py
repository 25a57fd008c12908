"""Pairs the features and actions of a trained agent with those of another table or env."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from dqn.common.errors import UserError
from dqn.data.names import (
    OBSERVATION,
    Names,
    action_names,
    category,
    field_columns,
    has_keys,
    listed,
    places_by_name,
)
from dqn.envs.dimensions import require_same_dimensions
from dqn.envs.spaces import Spaces


class InputSlot(NamedTuple):
    """One number or category of an observation.

    Attributes:
        name: Its column, or what `dqn record` would call that.
        field: Which of the fields holds it.
        place: Where it is among the numbers of that field.
        labels: If it is a category, the number that is stored for each of its names.
    """

    name: str
    field: int
    place: int
    labels: dict[str, int]


def entries_of(spaces: Spaces) -> list[InputSlot]:
    """In the table's order, or else in the env's."""
    entries = []
    counts = [0] * len(spaces.fields)
    for column in spaces.columns:
        at = len(spaces.fields) - 1 if column.categories else 0
        labels = {name: place for place, name in enumerate(column.categories)}
        entries.append(InputSlot(column.name, at, counts[at], labels))
        counts[at] += 1
    for at, field in enumerate(() if spaces.columns else spaces.fields):
        for place, name in enumerate(field_columns(field)):
            labels = {}
            if field.categorical:
                values = range(int(field.low.flat[place]), int(field.high.flat[place]) + 1)
                labels = {str(value): value for value in values}
            entries.append(InputSlot(name, at, place, labels))
    return entries


def matched_entries(trained: Spaces, other: Spaces) -> list[tuple[InputSlot, InputSlot]]:
    """Each entry of `trained` with that of `other`: by name, or in order if one has no names."""
    ours, theirs = entries_of(trained), entries_of(other)
    places: Sequence[int | None]
    if trained.columns and other.columns:
        places = list(map(Names([entry.name for entry in theirs]).find, (e.name for e in ours)))
    elif other.columns:
        places = _places_in(trained, theirs)
    else:
        places = _places_in(other, ours)
        ours, theirs = theirs, ours
    if len(ours) != len(theirs) or None in places or len(set(places)) < len(places):
        raise UserError(
            f"the agent was trained on {_named(trained)}, and now there are {_named(other)}. "
            "Features are matched by name, so rename those that are the same, and leave out the "
            "others."
        )
    pairs = [(entry, theirs[at]) for entry, at in zip(ours, places, strict=True) if at is not None]
    return pairs if other.columns else [(second, first) for first, second in pairs]


def require_same_kinds(pairs: Sequence[tuple[InputSlot, InputSlot]]) -> None:
    """Refuse entries for which a network would have other inputs."""
    for first, second in pairs:
        if bool(first.labels) != bool(second.labels):
            then, now = ("categories", "numbers") if first.labels else ("numbers", "categories")
            raise UserError(
                f"{first.name} held {then} when the agent was trained, and now it holds {now}. "
                "A table's column of numbers becomes categories with data.categories."
            )
        if first.labels and first.labels.keys().isdisjoint(second.labels):
            raise UserError(
                f"the agent knows {listed(first.labels)} as {first.name}, and now there are only "
                f"{listed(second.labels)}. Give the categories the same names in both."
            )


def _places_in(env: Spaces, entries: Sequence[InputSlot]) -> Sequence[int | None]:
    """For each entry of an env's observation, which of `entries` it is."""
    places = places_by_name(env.fields, [entry.name for entry in entries])
    named = [at for at in places if at is not None]
    in_order = None in places and not has_keys(env.fields) and named == sorted(named)
    return range(len(places)) if in_order else places


def _named(spaces: Spaces) -> str:
    prefix = f"{OBSERVATION}_" if has_keys(spaces.fields) and not spaces.columns else ""
    return listed((entry.name.removeprefix(prefix) for entry in entries_of(spaces)), 24)


def listed_actions(data: dict[str, Any] | None) -> list[str]:
    """The `actions` of a config's `data` node."""
    return [category(name) for name in (data or {}).get("actions") or ()]


def matched_actions(
    trained: Spaces,
    other: Spaces,
    trained_names: Sequence[str],
    other_names: Sequence[str],
    slack: float = 0.05,
) -> list[int]:
    """For each action of `other`, which of `trained` it is.

    The names are the `data.actions` of each, if any. They name an env's actions, or put a table's
    in the order of an env that has no names for them. Several action columns must be in the same
    order. Two logs seldom have the same extremes, so a range may differ by `slack` of its width.
    """
    if any(x.actions.index_shape or (x.columns and x.actions.arrays) for x in (trained, other)):
        require_same_dimensions(trained.actions, other.actions, slack)
        return list(range(other.actions.options[-1]))
    ours, theirs = action_names(trained.actions), action_names(other.actions)
    if trained_names and other_names:
        ours, theirs = list(trained_names), list(other_names)
    elif set(ours) != set(theirs):
        ours, theirs = list(trained_names) or ours, list(other_names) or theirs
    if set(ours) == set(theirs):
        return [ours.index(name) for name in theirs]
    if trained.columns and other.columns:
        mend = "If the table only lacks some, list them all in data.actions."
    else:
        table_names, env_names = trained_names, other_names
        if other.columns:
            table_names, env_names = env_names, table_names
        if table_names and not env_names and len(ours) == len(theirs):
            return list(range(len(theirs)))
        mend = "Give the run on the table 'data.actions=[A,B,...]', in the env's order."
    raise UserError(
        f"the agent's actions are {listed(ours)}, and now they are {listed(theirs)}. {mend}"
    )
