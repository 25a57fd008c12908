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
