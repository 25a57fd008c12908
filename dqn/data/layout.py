"""Decides what each of a table's columns is for, by its name."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from dqn.common.errors import UserError, suggestion
from dqn.data.names import MASK, NEXT, REQUIRED, ROLES, Names, listed, plain, setting, typed
from dqn.data.tables import Table

_OTHER_NAMES = {
    "terminated": "(is_)?(dones?|terminals?|terminations?)",
    "truncated": "(is_)?(timeouts?|truncations?)",
    "episode": "(episode|ep|trajectory|traj)s?(_?(id|no|nr|number|index|idx))?",
    "step": "step|time_?step|time_?stamp",
}
_IDS = re.compile(r"(.*_)?id|(customer|user|client|patient|account|session)(_?(id|no|number))?")
_ROW_NUMBERS = re.compile(r"|Unnamed: 0(\.\d+)?|__index_level_0__")
_OUTCOMES = re.compile(r"(is)?dones?|next(obs|observation|state)?s?\d*")


class Pair(NamedTuple):
    """The places of a column, and of its twin that holds the next row's value."""

    now: int
    next: int | None


@dataclass
class Layout:
    """The places of a table's columns.

    Attributes:
        roles: The columns of `action`, `reward` and those other roles that it has.
        features: The columns of the observation.
        masks: For each action's name, the columns that say whether it is legal.
        categories: The columns that hold categories, whatever their cells look like.
        nameless: The columns that must be empty.
        clocks: Features whose names suggest that they give the order of the rows.
        notes: Sentences on what is left out.
    """

    roles: dict[str, int]
    features: list[Pair]
    masks: dict[str, Pair]
    categories: set[int]
    nameless: list[int]
    clocks: list[int]
    notes: list[str]

    @property
    def twins(self) -> list[int]:
        return [pair.next for pair in self.pairs if pair.next is not None]

    @property
    def pairs(self) -> list[Pair]:
        return [*self.features, *self.masks.values()]


def layout_of(
    table: Table,
    columns: Mapping[str, str | bool],
    ignore: Sequence[str],
    categories: Sequence[str],
) -> Layout:
    """The layout of `table`, given the keys of the `data` node."""
    names, finder = table.names, Names(table.names)

    def require(name: str, key: str) -> int:
        if (at := finder.find(name)) is None:
            hint = suggestion(name, names) or f" It has {listed(filter(None, names))}."
            raise UserError(f"{table.name} has no column {name!r}, which {key} names.{hint}")
        return at

    ignored = {names[require(name, "data.ignore")] for name in ignore}
    ignored |= {names[at] for name in ignored if (at := finder.find(NEXT + name)) is not None}
    free = [at for at, name in enumerate(names) if name not in ignored]
    seen: set[str] = set()
    for name in filter(None, (names[at] for at in free)):
        if name in seen:
            raise UserError(f"{table.name} has two columns that are named {name!r}.")
        seen.add(name)

    roles = {
        role: require(name, f"data.columns.{role}")
        for role, name in columns.items()
        if isinstance(name, str)
    }
    if len(set(roles.values())) < len(roles):
        raise UserError("data.columns gives one column two roles.")
    for role in ROLES[:-1]:  # A column that is named `step` is a feature, unless it is mapped.
        if role not in columns and (at := finder.find(role)) in free and at not in roles.values():
            roles[role] = at
    free = [at for at in free if at not in roles.values()]

    def alike(role: str) -> list[int]:
        pattern = _OTHER_NAMES.get(role, f"{role}s")
        found = [at for at in free if re.fullmatch(pattern, plain(names[at]))]
        return [] if role in roles or role in columns else found

    for role in REQUIRED:
        if role not in roles:
            name = next((typed(names[at]) for at in alike(role)), "NAME")
            raise UserError(
                f"{table.name} has no column {role!r}. It has {listed(filter(None, names))}. If "
                f"one of those is meant, set data.columns.{role}={name}."
            )
    has_twins = any(finder.find(NEXT + names[at]) in free for at in free if names[at])
    doubts = {role: alike(role) for role in ("truncated", "episode")}
    if not (has_twins or "episode" in roles or "episode" in columns):
        # Nothing else would show that the rows of several customers are mixed.
        doubts["episode"] += [at for at in free if _IDS.fullmatch(plain(names[at]))]
    for role, places in doubts.items():
        for at in places:
            raise UserError(
                f"{table.name} has a column {names[at]!r}, and none named {role!r}. If it is that, "
                f"set data.columns.{role}={typed(names[at])}. If it is a feature, set "
                f"data.columns.{role}=false."
            )

    notes = []
    index = [at for at in free if _ROW_NUMBERS.fullmatch(names[at]) and (names[at] or not at)]
    if index:
        notes.append(
            f"column {index[0] + 1} has no name, as pandas' index has none: it is not read"
        )
    nameless = [at for at in free if not names[at] and at not in index]
    for role, at in roles.items():
        if (twin := finder.find(NEXT + names[at])) in free and twin is not None:
            notes.append(f"{names[twin]} is not read: a policy cannot know the next {role}")
            index.append(twin)
    twinless = [at for at in alike("step") if finder.find(NEXT + names[at]) is None]
    if has_twins and twinless and "episode" in roles:  # Without a twin it cannot be a feature.
        roles["step"] = twinless[0]
        free.remove(twinless[0])
        notes.append(f"{names[twinless[0]]} puts the rows in order, and is no feature")
    pairs = _paired(table, finder, [at for at in free if names[at] and at not in index])
    masks = {
        names[pair.now][len(MASK) :]: pair
        for pair in pairs
        if plain(names[pair.now]).startswith(MASK)
    }
    features = [pair for pair in pairs if pair not in masks.values()]
    if not features:
        raise UserError(f"{table.name} has no column of features, so there is nothing to act on.")
    _refuse_outcomes(table, [names[pair.now] for pair in features])
    forced = {require(name, "data.categories") for name in categories}
    return Layout(roles, features, masks, forced, nameless, alike("step"), notes)


def _refuse_outcomes(table: Table, features: list[str]) -> None:
    """A policy would rely on a feature that tells what followed, and never get it in use."""
    bare = {plain(name).replace("_", ""): name for name in features}
    for word, name in bare.items():
        other = bare.get(word.replace("next", "", 1)) if "next" in word else None
        if other or _OUTCOMES.fullmatch(word):
            twin = repr(NEXT + other) if other else f"{NEXT} and that feature's name"
            raise UserError(
                f"{table.name} has a column {name!r}, which seems to tell what followed the "
                f"action. Leave it out with {setting('ignore', [name])}, or rename it: to {twin} "
                "if it is a feature's next value, or otherwise if it was known before the action."
            )


def _paired(table: Table, finder: Names, free: list[int]) -> list[Pair]:
    """Either every column has a twin, or none has."""
    names, twins, taken, usable = table.names, dict[int, int](), set[int](), set(free)
    for at in sorted(free, key=lambda at: len(names[at])):
        twin = None if at in taken else finder.find(NEXT + names[at])
        if twin is not None and twin in usable:
            twins[at] = twin
            taken.add(twin)
    pairs = [Pair(at, twins.get(at)) for at in free if at not in taken]
    if twins and (single := [names[pair.now] for pair in pairs if pair.next is None]):
        name, twinned = single[0], [names[twin] for twin in twins.values()]
        missing = name[len(NEXT) :] if plain(name).startswith(NEXT) else NEXT + name
        from_rows = setting("ignore", twinned) if len(twinned) <= 12 else "data.ignore"
        raise UserError(
            f"{table.name} has {twinned[0]!r}, but no column {missing!r} to go with {name!r}. Add "
            f"it; or leave out what has no twin, with {setting('ignore', single[:12])}; or take "
            f"next observations from the next rows, by leaving out the twins with {from_rows}."
        )
    return pairs
