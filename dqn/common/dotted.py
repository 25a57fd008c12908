"""A nested config as the dotted keys that the command line has."""

from collections.abc import Mapping
from typing import Any


def dotted(config: Mapping[Any, Any], prefix: str = "") -> dict[str, Any]:
    """`{"eval.every": 5}`, of `{"eval": {"every": 5}}`. `env.data`, a whole MDP, is one value."""
    flat: dict[str, Any] = {}
    for key, value in config.items():
        name = f"{prefix}{key}"
        if isinstance(value, dict) and name != "env.data":
            flat |= dotted(value, f"{name}.")
        else:
            flat[name] = value
    return flat


def with_dotted(config: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """A copy of `config`, with each dotted key of `changes` set."""
    changed = dict(config)
    for name, value in changes.items():
        key, _, rest = name.partition(".")
        changed[key] = with_dotted(changed[key], {rest: value}) if rest else value
    return changed


def with_autos(config: Mapping[str, Any], values: Mapping[str, Any]) -> dict[str, Any]:
    """As `with_dotted`, but only for the keys that `config` has, and leaves at "auto"."""
    given = dotted(config)
    return with_dotted(config, {key: x for key, x in values.items() if given.get(key) == "auto"})


def differences(config: Mapping[str, Any], other: Mapping[str, Any]) -> dict[str, Any]:
    """The dotted keys in which `other` differs from `config`, with its values."""
    own = dotted(config)
    return {
        key: value
        for key, value in dotted(other).items()
        if value is not own[key] and value != own[key]
    }
