"""Format 1's settings of the env."""

from typing import Any


def config_from_1(config: dict[str, Any]) -> dict[str, Any]:
    return config
