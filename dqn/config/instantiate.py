"""Makes the object that a `_target_` node names."""

import functools
import inspect
import pkgutil
from collections.abc import Callable
from typing import Any

from pydantic import ValidationError

from dqn.common.checks import explain
from dqn.common.errors import UserError, suggestion


def resolve(name: Any, key: str) -> Any:
    try:
        target = pkgutil.resolve_name(str(name))
    except (ImportError, AttributeError, ValueError) as error:
        raise UserError(f"{key} names {name!r}, which cannot be imported: {error}.") from None
    if not callable(target):
        raise UserError(f"{key} names {name!r}, which is neither a class nor a function.")
    return target


def factory(node: dict[str, Any], key: str) -> "functools.partial[Any]":
    """The node's target with the node's arguments, once their names are known to be its own."""
    if "_target_" not in node:
        raise UserError(f"{key} has no _target_.")
    target = resolve(node["_target_"], f"{key}._target_")
    arguments = {
        name: value for name, value in node.items() if name not in ("_target_", "_partial_")
    }
    parameters = inspect.signature(target).parameters
    if not any(parameter.kind == parameter.VAR_KEYWORD for parameter in parameters.values()):
        for name in arguments.keys() - parameters.keys():
            hint = suggestion(f"{key}.{name}", (f"{key}.{known}" for known in parameters))
            raise UserError(
                f"unknown key '{key}.{name}': {node['_target_']} has no such argument.{hint}"
            )
    built = {name: _built(value, f"{key}.{name}") for name, value in arguments.items()}
    return functools.partial(target, **built)


def instantiate(node: dict[str, Any], key: str, **offered: Any) -> Any:
    """Call the target. It also gets those of the `offered` arguments that it has a name for."""
    return call(factory(node, key), key, **offered)


def call(make: Callable[..., Any], key: str, **offered: Any) -> Any:
    signature = inspect.signature(make)
    given = getattr(make, "keywords", {})
    taken = {k: v for k, v in offered.items() if k in signature.parameters and k not in given}
    try:
        signature.bind(**taken)
    except TypeError as error:
        raise UserError(f"{key}: {error}. Set it as +{key}.NAME=VALUE.") from None
    try:
        return make(**taken)
    except ValidationError as error:
        raise UserError(explain(error, key)) from None


def _built(value: Any, key: str) -> Any:
    if key == "env.wrappers" and isinstance(value, list):
        # The env that a wrapper wraps does not exist yet.
        return [factory(v, key) if isinstance(v, dict) else resolve(v, key) for v in value]
    if isinstance(value, list):
        return [_built(item, key) for item in value]
    if not isinstance(value, dict) or key == "env.data":
        return value
    if "_target_" in value:
        return factory(value, key) if value.get("_partial_") else instantiate(value, key)
    return {name: _built(item, f"{key}.{name}") for name, item in value.items()}
