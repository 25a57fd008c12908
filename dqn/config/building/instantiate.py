"""Makes the object that a `_target_` node names."""

import difflib
import functools
import inspect
from collections.abc import Callable, Iterable
from typing import Any

from pydantic import ValidationError

from dqn.common.checks import explain
from dqn.common.errors import UserError, suggestion
from dqn.config.sources import Sources
from dqn.runs.foreign import DATA, Node, Place, is_object

_NAMED = (inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.KEYWORD_ONLY)


def factory(node: Node, key: str, sources: Sources | None = None) -> "functools.partial[Any]":
    """The node's target with the node's arguments, once their names are known to be its own."""
    return _factory(node, tuple(key.split(".", 1)), sources or Sources())


def _factory(node: Node, place: Place, sources: Sources) -> "functools.partial[Any]":
    target = sources.target(node, place)
    arguments = {
        name: value for name, value in node.items() if name not in ("_target_", "_partial_")
    }
    _refuse_unknown(arguments, target, node["_target_"], _key(place))
    if place[0] != "env" and str(node["_target_"]).startswith("dqn."):
        _refuse_keys_that_are_no_names(arguments, _key(place))
    built = {name: _built(value, (*place, name), sources) for name, value in arguments.items()}
    return functools.partial(target, **built)


def call(make: Callable[..., Any], key: str, **offered: Any) -> Any:
    """Call `make` with those of the `offered` arguments that it has a name for."""
    given, known = getattr(make, "keywords", {}), parameters_of(make)
    taken = {name: value for name, value in offered.items() if name in known and name not in given}
    try:
        inspect.signature(make).bind(**taken)
    except TypeError as error:
        hint = f"Set it as +{key}.NAME=VALUE."
        if inspect.isroutine(getattr(make, "func", make)):
            hint += " A function is called to make the part, and cannot be the part itself."
        raise UserError(f"{key}: {error}. {hint}") from None
    try:
        return make(**taken)
    except ValidationError as error:
        raise UserError(explain(error, key)) from None


def parameters_of(make: Callable[..., Any]) -> list[str]:
    """The names that `make` takes. A class with `**kwargs` also takes those of its bases."""
    return [p.name for p in signature_of(make) if p.kind in _NAMED]


def signature_of(make: Callable[..., Any]) -> list[inspect.Parameter]:
    """The parameters of `make`. They end in `**kwargs` if nothing tells what becomes of those."""
    found = list(inspect.signature(make).parameters.values())
    bases = getattr(getattr(make, "func", make), "__mro__", ())
    for base in [base for base in bases[:-1] if "__init__" in vars(base)][1:]:
        if not _is_open(found):
            break
        if inherited := list(inspect.signature(base.__init__).parameters.values())[1:]:
            found = found[:-1] + inherited
    return found


def _is_open(parameters: list[inspect.Parameter]) -> bool:
    return bool(parameters) and parameters[-1].kind == inspect.Parameter.VAR_KEYWORD


def _refuse_unknown(names: Iterable[Any], target: Callable[..., Any], title: str, key: str) -> None:
    known = parameters_of(target)
    own = inspect.signature(target).parameters
    takes_any = _is_open(list(own.values()))
    unset = [name for name in known if not (name in own and name in names)]
    for name in names:
        if name in known:
            continue
        # `**kwargs` would swallow a misspelling, and the argument that was meant keep its default.
        misspelt = difflib.get_close_matches(str(name), unset, n=1, cutoff=0.8)
        if misspelt or not takes_any or not isinstance(name, str):
            hint = suggestion(f"{key}.{name}", (f"{key}.{each}" for each in misspelt or known))
            raise UserError(f"unknown key '{key}.{name}': {title} has no such argument.{hint}")


def _refuse_keys_that_are_no_names(arguments: dict[str, Any], key: str) -> None:
    """To a shipped part, a mapping such as a schedule is a set of keyword arguments."""
    for name, value in arguments.items():
        for inner in value if isinstance(value, dict) else ():
            if not isinstance(inner, str):
                raise UserError(f"unknown key '{key}.{name}.{inner}'.")


def _built(value: Any, place: Place, sources: Sources) -> Any:
    if place == ("env", "wrappers") and isinstance(value, list):
        return [_wrapper(item, (*place, index), sources) for index, item in enumerate(value)]
    if isinstance(value, list):
        return [_built(item, (*place, index), sources) for index, item in enumerate(value)]
    if not isinstance(value, dict) or place == DATA:
        return value
    if "_target_" in value:
        make = _factory(value, place, sources)
        return make if value.get("_partial_") else call(make, _key(place))
    return {name: _built(item, (*place, name), sources) for name, item in value.items()}


def _wrapper(item: Any, place: Place, sources: Sources) -> Any:
    """It is not called here, since the env that it wraps does not exist yet."""
    node = item if isinstance(item, dict) else {"_target_": item}
    make = _factory(node, place, sources)
    if is_object(node["_target_"]):
        return call(make, _key(place))
    return make if isinstance(item, dict) else make.func


def _key(place: Place) -> str:
    return ".".join(map(str, place))
