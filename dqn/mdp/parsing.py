"""Builds an MDP from plain data, in the format that docs/tabular.md describes."""

import itertools
import math
import re
import reprlib
from collections.abc import Collection
from typing import Any

import numpy as np

from dqn.common.errors import UserError, suggestion
from dqn.mdp.model import MDP, WALL, Outcomes, check_gamma

MAX_PAIRS = 10_000_000
KEYS = ("gamma", "start", "terminal", "grid", "transitions")
OUTCOME_KEYS = frozenset({"to", "p", "reward", "end"})
# The action of a state that lists its outcomes directly, as in a reward process.
ONLY_ACTION = "next"
WALL_NAME = "."
FLAGS = {"true": True, "yes": True, "false": False, "no": False}
_SURROGATE = re.compile("[\ud800-\udfff]")

Row = tuple[int, float, int, float, bool]


def parse_mdp(data: Any) -> MDP:
    """States are numbered as written, terminal ones last; actions in order of first appearance."""
    if not isinstance(data, dict):
        raise _expected("a mapping with the key `transitions`", data)
    _check_keys(data, KEYS)
    if not data.get("transitions"):
        raise UserError("`transitions` is missing or empty.")
    choices = _choices(data["transitions"])
    terminal = _terminal(data.get("terminal") or [], choices)
    states = _numbered([*choices, *terminal])
    actions = _numbered(dict.fromkeys(itertools.chain.from_iterable(choices.values())))
    if len(states) * len(actions) > MAX_PAIRS:
        raise UserError(
            f"{len(states):,} states × {len(actions):,} action names is over the limit of "
            f"{MAX_PAIRS:,} pairs."
        )

    rows = _rows(choices, states, actions)
    for state in range(len(choices), len(states)):
        rows += [(state * len(actions) + a, 1.0, state, 0.0, True) for a in actions.values()]
    outcomes = Outcomes.from_rows(rows)
    outcomes.terminated[outcomes.next_state >= len(choices)] = True
    return MDP(
        list(states),
        list(actions),
        outcomes,
        _start(data.get("start", next(iter(states))), states),
        gamma=check_gamma(_number(data["gamma"], "gamma")) if "gamma" in data else None,
        grid=_grid(data["grid"], states) if "grid" in data else None,
    )


def _choices(transitions: Any) -> dict[str, dict[str, Any]]:
    """Outcomes by state and action."""
    if not isinstance(transitions, dict):
        raise _expected("`transitions` to map each state to its actions", transitions)
    choices = {}
    for state, actions in _by_name(transitions).items():
        if not actions:
            raise UserError(
                f"state {state!r} has no actions. If episodes end there, move it to `terminal`."
            )
        if isinstance(actions, list) or (isinstance(actions, dict) and _is_outcome(actions)):
            actions = {ONLY_ACTION: actions}
        if not isinstance(actions, dict):
            raise _expected(f"actions or a list of outcomes for state {state!r}", actions)
        choices[state] = _by_name(actions)
    return choices


def _is_outcome(mapping: dict[Any, Any]) -> bool:
    """An action may be called `to` or `end` too, but then it holds a collection."""
    return any(not isinstance(mapping.get(key, {}), dict | list) for key in ("to", "end"))


def _terminal(names: Any, choices: Collection[str]) -> list[str]:
    terminal = [_name(name) for name in (names if isinstance(names, list) else [names])]
    for name in terminal:
        if name in choices:
            raise UserError(f"state {name!r} is terminal, so it cannot have transitions.")
    return list(dict.fromkeys(terminal))


def _rows(
    choices: dict[str, dict[str, Any]], states: dict[str, int], actions: dict[str, int]
) -> list[Row]:
    rows = []
    for state, by_action in choices.items():
        for action, outcomes in by_action.items():
            pair = states[state] * len(actions) + actions[action]
            try:
                for outcome in outcomes if isinstance(outcomes, list) and outcomes else [outcomes]:
                    rows.append(_row(pair, outcome, state, states))
            except UserError as error:
                where = "" if action == ONLY_ACTION else f", action {action!r}"
                raise UserError(f"state {state!r}{where}: {error}") from None
    return rows


def _row(pair: int, outcome: Any, state: str, states: dict[str, int]) -> Row:
    if not isinstance(outcome, dict):
        raise _expected("an outcome such as {to: STATE, p: 0.5, reward: 1}", outcome)
    if not OUTCOME_KEYS.issuperset(outcome):
        _check_keys(outcome, sorted(OUTCOME_KEYS))
    ends = "end" in outcome and _flag(outcome["end"])
    if not ends and "to" not in outcome:
        raise UserError("an outcome needs `to: STATE` or `end: true`.")
    return (
        pair,
        _number(outcome.get("p", 1.0), "p"),
        _state(outcome.get("to", state), states),
        _number(outcome.get("reward", 0.0), "reward"),
        ends,
    )


def _start(start: Any, states: dict[str, int]) -> np.ndarray:
    probabilities = np.zeros(len(states))
    try:
        if isinstance(start, dict):
            for name, probability in _by_name(start).items():
                probabilities[_state(name, states)] = _number(probability, name)
        else:
            names = start if isinstance(start, list) else [start]
            for name in names:
                probabilities[_state(name, states)] += 1 / len(names)
    except UserError as error:
        raise UserError(f"start: {error}") from None
    return probabilities


def _grid(rows: Any, states: dict[str, int]) -> np.ndarray:
    if not (rows and isinstance(rows, list) and all(row and isinstance(row, list) for row in rows)):
        raise _expected("`grid` to be a list of rows of state names", rows)
    cells = []
    for number, row in enumerate(rows, start=1):
        try:
            if len(row) != len(rows[0]):
                raise UserError(f"it has {len(row)} cells, but the first has {len(rows[0])}.")
            cells.append([WALL if name == WALL_NAME else _state(name, states) for name in row])
        except UserError as error:
            raise UserError(f"grid, row {number}: {error}") from None
    return np.array(cells)


def _numbered(names: Collection[str]) -> dict[str, int]:
    for name in names:
        if not name.isascii() and _SURROGATE.search(name):  # JSON can spell one; nothing prints it
            raise UserError(f"the name {name!r} holds half a Unicode character.")
    return {name: index for index, name in enumerate(names)}


def _by_name(mapping: dict[Any, Any]) -> dict[str, Any]:
    named = {_name(key): value for key, value in mapping.items()}
    if len(named) < len(mapping):
        raise UserError(f"a name appears as both text and a number in {reprlib.repr(mapping)}.")
    return named


def _name(value: Any) -> str:
    if type(value) is int or (isinstance(value, str) and value):
        return str(value)
    raise _expected("a name (text or a whole number)", value)


def _state(value: Any, states: dict[str, int]) -> int:
    name = _name(value)
    if name not in states:
        # Comparing with every name of a huge model would delay the message by seconds.
        hint = suggestion(name, itertools.islice(states, 10_000))
        raise UserError(
            f"unknown state {name!r:.200}.{hint or ' List it under `transitions` or `terminal`.'}"
        )
    return states[name]


def _number(value: Any, key: str) -> float:
    """A finite number, which may be written as text or as a fraction."""
    try:
        if isinstance(value, str) and "/" in value:
            numerator, denominator = value.split("/")
            number = float(numerator) / float(denominator)
        else:
            number = float(value)
    except (TypeError, ValueError, ArithmeticError):
        number = math.nan
    if isinstance(value, bool) or not math.isfinite(number):
        raise _expected(f"a finite number such as 0.25, 1e-3 or 1/3 for `{key}`", value)
    return number


def _flag(value: Any) -> bool:
    if str(value).lower() not in FLAGS:
        raise _expected("true or false for `end`", value)
    return FLAGS[str(value).lower()]


def _check_keys(mapping: dict[Any, Any], known: Collection[str]) -> None:
    for key in mapping:
        if key not in known:
            hint = suggestion(str(key).lower(), known) or f" The keys are {', '.join(known)}."
            if str(key).isdigit():
                hint += " Write numbers with a decimal point and no commas."
            raise UserError(f"unknown key {key!r:.200}.{hint}")


def _expected(wanted: str, found: Any) -> UserError:
    shown = "nothing" if found in (None, "") else reprlib.repr(found)
    return UserError(f"expected {wanted}, found {shown}.")
