"""Decides what each of a table's columns is for, by its name."""

import re
from dataclasses import dataclass
from typing import NamedTuple

from dqn.common.errors import UserError, suggestion
from dqn.data.names import (
    MASK,
    NEXT,
    OBSERVATION,
    PROBABILITY,
    REQUIRED,
    ROLES,
    Names,
    listed,
    plain,
    typed,
)
from dqn.data.problems import UNKNOWN, TableProblem
from dqn.data.tables.blocks import BlockTable
from dqn.data.tables.keys import TableKeys

_OTHER_NAMES = {
    "terminated": "(is_)?(dones?|terminals?|terminations?)",
    "truncated": "(is_)?(timeouts?|truncations?)",
    "episode": "(episode|ep|trajectory|traj)s?(_?(id|no|nr|number|index|idx))?",
    "step": "step|time_?step|time_?stamp",
}
_ROW_NUMBERS = re.compile(r"|Unnamed: 0(\.\d+)?|__index_level_\d+__")
_NAMELESS = re.compile(r"|Unnamed: \d+(\.\d+)?")
# What businesses call them, the likeliest first. These are only ever suggested.
_WORDS = {
    "action": "actions? offer treatment decision choice arm variant intervention item campaign",
    "reward": "rewards? profit payoff gain margin revenue conversion converted clicked click",
}
_OUTCOMES = re.compile(r"(is)?dones?|next(obs|observation|state)?s?\d*")


class Pair(NamedTuple):
    """The places of a column, and of its twin that holds the next row's value."""

    now: int
    next: int | None


@dataclass
class Layout:
    """The places of a table's columns.

    Attributes:
        roles: The columns of `action`, `reward` and those other roles that it has. Further
            columns of the action are `action 1` and so on.
        by_dimension: Whether the action has a column for each dimension.
        features: The columns of the observation.
        masks: For each action's name, the columns that say whether it is legal.
        categories: The columns that hold categories, whatever their cells look like.
        nameless: The columns that must be empty.
        clocks: Features whose names suggest that they give the order of the rows.
        notes: Sentences on what is left out.
        kept: The columns that the user says are features, whatever they seem to be.
        keys: What the user has said of the columns.
    """

    roles: dict[str, int]
    by_dimension: bool
    features: list[Pair]
    masks: dict[str, Pair]
    categories: set[int]
    nameless: list[int]
    clocks: list[int]
    notes: list[str]
    kept: set[int]
    keys: TableKeys

    @property
    def actions(self) -> list[int]:
        return [at for role, at in self.roles.items() if role.split()[0] == "action"]

    @property
    def twins(self) -> list[int]:
        return [pair.next for pair in self.pairs if pair.next is not None]

    @property
    def pairs(self) -> list[Pair]:
        return [*self.features, *self.masks.values()]


def layout_of(table: BlockTable, keys: TableKeys) -> Layout:
    """The layout of `table`, given the keys of the `data` node."""
    names, finder, columns = table.names, Names(table.names), keys.columns

    def require(name: str, key: str) -> int:
        if (at := finder.find(name)) is None:
            hint = suggestion(name, names) or f" It has {listed(filter(None, names))}."
            raise UserError(f"{table.name} has no column {name!r}, which {key} names.{hint}")
        return at

    is_numeric = [bool(re.fullmatch(r"[-+]?[\d.,]+([eE][-+]?\d+)?", name)) for name in names]
    if 2 * sum(is_numeric) > len(names) and "action" not in (*columns, *map(plain, names)):
        raise UserError(
            f"{table.name} has no header: it starts with {listed(names, 4)}. Add a first row that "
            "names its columns, among them action and reward."
        )
    ignored = {names[require(name, "data.ignore")] for name in keys.ignore}
    ignored |= {names[at] for name in ignored if (at := finder.find(NEXT + name)) is not None}
    free = [at for at, name in enumerate(names) if name not in ignored]
    kept = {require(name, "data.keep") for name in keys.keep}
    if both := sorted(kept.difference(free)):
        raise UserError(f"data.keep and data.ignore both name {names[both[0]]!r}.")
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
    chance = None if keys.format_2 else roles.get(PROBABILITY, finder.find(PROBABILITY))
    unclaimed = [names[at] for at in free if at != chance]
    dimensions = columns.get("action") or _recorded_actions(unclaimed)
    for at, name in enumerate(dimensions if isinstance(dimensions, list) else ()):
        roles[f"action {at}" if at else "action"] = require(name, "data.columns.action")
    if len(set(roles.values())) < len(roles):
        raise UserError("data.columns gives one column two roles.")
    for role in ROLES[:-1]:  # A column that is named `step` is a feature, unless it is mapped.
        if role == PROBABILITY and keys.format_2:
            continue
        if role not in columns and (at := finder.find(role)) in free and at not in roles.values():
            roles[role] = at
    free = [at for at in free if at not in roles.values()]

    def alike(role: str) -> list[int]:
        pattern = _OTHER_NAMES.get(role, f"{role}s")
        found = [at for at in free if re.fullmatch(pattern, plain(names[at]))]
        return [] if role in roles or role in columns else found

    if lacking := [role for role in REQUIRED[:2] if role not in roles]:
        unused = [names[at] for at in free if at not in kept]
        mend = {f"columns.{role}": _likeliest(role, unused) for role in lacking}
        raise TableProblem(
            f"{table.name} has no column {' and none '.join(map(repr, lacking))}. It has "
            f"{listed(filter(None, names))}. If one of those is meant, set "
            f"{' '.join(map(keys.mended(mend).override, mend))}.",
            mend,
        )
    has_twins = any(finder.find(NEXT + names[at]) in free for at in free if names[at])
    for role in ("terminated", "truncated", "episode"):
        for at in sorted(set(alike(role)) - kept):
            raise TableProblem(
                f"{table.name} has a column {names[at]!r}, and none named {role!r}. If it is that, "
                f"set data.columns.{role}={typed(names[at])}. If it is a feature, set "
                f"data.columns.{role}=false.",
                {f"columns.{role}": names[at]},
            )

    notes = []
    index = [at for at in free if _ROW_NUMBERS.fullmatch(names[at]) and (names[at] or not at)]
    nameless = [at for at in free if _NAMELESS.fullmatch(names[at]) and at not in index]
    if keys.format_2:
        kept |= {at for at in free if re.fullmatch(r"(Unnamed: |__index_level_)[1-9].*", names[at])}
    index, nameless = ([at for at in each if at not in kept] for each in (index, nameless))
    if index:
        which = listed(at + 1 for at in index)
        notes.append(f"column {which} has no name, as pandas' index has none: it is not read")
    for role, at in roles.items():
        if (twin := finder.find(NEXT + names[at])) in free and twin is not None:
            notes.append(f"{names[twin]} is not read: a policy cannot know the next {role}")
            index.append(twin)
    twinless = [at for at in alike("step") if finder.find(NEXT + names[at]) is None]
    if has_twins and twinless and "episode" in roles:  # Without a twin it cannot be a feature.
        roles["step"] = twinless[0]
        free.remove(twinless[0])
        notes.append(f"{names[twinless[0]]} puts the rows in order, and is no feature")
    pairs = _paired(table, finder, [at for at in free if at not in (*index, *nameless)], keys)
    masks = {
        names[pair.now][len(MASK) :]: pair
        for pair in pairs
        if plain(names[pair.now]).startswith(MASK)
    }
    features = [pair for pair in pairs if pair not in masks.values()]
    if not features:
        raise UserError(f"{table.name} has no column of features, so there is nothing to act on.")
    forced = {require(name, "data.categories") for name in keys.categories}
    by_dimension = isinstance(dimensions, list)
    layout = Layout(
        roles, by_dimension, features, masks, forced, nameless, alike("step"), notes, kept, keys
    )
    if not keys.format_2:
        _refuse_outcomes(table, layout)
    return layout


def _likeliest(role: str, names: list[str]) -> str:
    for word in _WORDS[role].split():
        if found := [name for name in names if re.search(f"(^|_){word}(_|$)", plain(name))]:
            return min(found, key=len)
    return UNKNOWN


def _recorded_actions(names: list[str]) -> list[str] | None:
    """The columns in which `dqn record` writes the dimensions, if there is no `action`."""
    if "action" in map(plain, names):
        return None
    # In another's table, `action_cost` is more likely a feature.
    is_ours = any(name.partition("_")[0] == OBSERVATION for name in names)
    pattern = "action_.+" if is_ours else r"action_\d+"
    return [x for x in names if re.fullmatch(pattern, x) and not x.startswith(MASK)] or None


def _refuse_outcomes(table: BlockTable, layout: Layout) -> None:
    """Features that are named after one of the table's own parts. This takes no rows to see."""
    names, keys = table.names, layout.keys
    bare = {plain(names[at]).replace("_", ""): names[at] for at, _ in layout.features}
    roles = {plain(names[at]): names[at] for at in layout.roles.values()}
    doubts = {}
    for name in (names[at] for at, _ in layout.features if at not in layout.kept):
        word = plain(name).replace("_", "")
        other = bare.get(word.replace("next", "", 1)) if "next" in word else None
        if plain(name) in roles:
            doubts[name] = f"which seems to be {roles[plain(name)]!r} again."
        elif other or _OUTCOMES.fullmatch(word):
            twin = repr(NEXT + other) if other else f"{NEXT} and that feature's name"
            doubts[name] = (
                "which seems to tell what followed the action. If it is a feature's next value, "
                f"rename it to {twin}."
            )
    if doubts:
        found = [f"{table.name} has a column {name!r}, {doubt}" for name, doubt in doubts.items()]
        message = " ".join([*found, keys.drop_or_keep(list(doubts))])
        raise TableProblem(message, {"ignore": list(doubts)})


def _paired(table: BlockTable, finder: Names, free: list[int], keys: TableKeys) -> list[Pair]:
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
        from_rows = keys.adding("ignore", *twinned) if len(twinned) <= 12 else "data.ignore"
        raise TableProblem(
            f"{table.name} has {twinned[0]!r}, but no column {missing!r} to go with {name!r}. Add "
            f"it; or leave out what has no twin, with {keys.adding('ignore', *single[:12])}; or "
            f"take next observations from the next rows, by leaving out the twins with "
            f"{from_rows}.",
            {"ignore": single},
        )
    return pairs
