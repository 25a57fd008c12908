"""Lets any part's number follow a schedule, though the part was written for a plain number.

The part is built with the schedule's start, and its attribute of that name is then replaced by the
schedule's tensor. That is right only if the constructor did nothing else with the number, which
shows when it is built with each end in turn.
"""

import functools
import inspect
import math
import re
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from dqn.common.errors import UserError
from dqn.config.building.instantiate import call, signature_of
from dqn.schedules import Scheduled, linear_schedule

_TAKES_A_MAPPING = re.compile(r"\b(dict|Dict|DictConfig|Mapping|Any|ScheduleLike)\b")


def call_with_schedules(make: "functools.partial[Any]", key: str, **offered: Any) -> Any:
    """As `call`, but an argument of `make` that should be a number may be a schedule."""
    lines = {
        name: linear_schedule(f"{key}.{name}", make.keywords[name], low=-math.inf)
        for name in _numbers_with_schedules(make, key)
    }
    starts = {name: make.keywords[name]["start"] for name in lines}

    def built(**changes: Any) -> Any:
        with torch.random.fork_rng(devices=[]):
            return call(functools.partial(make, **starts | changes), key, **offered)

    for name in list(lines):
        first, last = built(), built(**{name: make.keywords[name]["end"]})
        changed = dict(_differences(first, last, "", set()))
        if any(isinstance(value, Scheduled) for value in changed.values()):
            del lines[name], starts[name]  # The part makes a schedule of it by itself.
        elif set(changed) - {name} or vars(first).get(name) != starts[name]:
            raise UserError(_refusal(f"{key}.{name}", first, set(changed)))
    made = call(functools.partial(make, **starts), key, **offered)
    if lines:
        # Held by the part, so that the learner finds them in any copy of it.
        made._schedules = nn.ModuleList()
    for name, line in lines.items():
        made._schedules.append(number := Scheduled(f"{key}.{name}", line))
        vars(made)[name] = number.tensor  # A module would take `setattr` for a second buffer.
    return made


def _numbers_with_schedules(make: "functools.partial[Any]", key: str) -> Iterator[str]:
    for parameter in signature_of(make.func):
        value, kind = make.keywords.get(parameter.name), str(parameter.annotation)
        if not (isinstance(value, dict) and value.keys() & {"start", "end"}):
            continue
        if _TAKES_A_MAPPING.search(kind) or isinstance(parameter.default, dict):
            continue
        if "float" not in kind and parameter.annotation is not inspect.Parameter.empty:
            raise UserError(
                f"{key}.{parameter.name} cannot follow a schedule: only a real number can, and not "
                "a size, a count or a choice. Give it one value."
            )
        yield parameter.name


def _differences(first: Any, last: Any, path: str, seen: set[int]) -> Iterator[tuple[str, Any]]:
    """Each place at which two objects hold different numbers, with what the first has there."""
    if first is last or id(first) in seen:
        return
    ours, theirs = _held(first), _held(last)
    if isinstance(first, Scheduled):
        same = first.number == last.number
    elif isinstance(first, Tensor):
        same = isinstance(last, Tensor) and first.equal(last)
    elif isinstance(first, int | float | str | np.ndarray | np.generic):
        same = np.array_equal(first, last)
    elif same := ours.keys() == theirs.keys():
        seen.add(id(first))
        for name in ours:
            own = name in ("_modules", "_parameters", "_buffers")
            inner = path if own else f"{path}.{name}".lstrip(".")
            yield from _differences(ours[name], theirs[name], inner, seen)
    if not same:
        yield path, first


def _held(value: Any) -> dict[Any, Any]:
    if isinstance(value, functools.partial):
        return dict(enumerate(value.args)) | value.keywords
    if isinstance(value, list | tuple):
        return dict(enumerate(value))
    return value if isinstance(value, dict) else getattr(value, "__dict__", {})


def _refusal(key: str, part: Any, changed: set[str]) -> str:
    name = key.rpartition(".")[2]
    derived = sorted(changed - {name})
    reason = f"works out `{derived[0]}` from it" if derived else f"has no attribute `{name}`"
    return (
        f"{key} cannot follow a schedule: {type(part).__name__} {reason} when it is built. A "
        f"number can if the constructor only keeps it, as `self.{name} = {name}`."
    )
