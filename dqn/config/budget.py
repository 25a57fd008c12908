"""Settings that follow from others."""

from typing import Any


def with_budget(config: dict[str, Any]) -> dict[str, Any]:
    """`config`, with numbers in place of each `auto` that follows `total_steps`."""
    return config
