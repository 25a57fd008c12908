"""Format 2's settings of logged data."""

from typing import Any


def config_from_2(config: dict[str, Any]) -> dict[str, Any]:
    """A run resumes only on the data that it began with, so its table is read as it was then."""
    data = config.get("data")
    if not isinstance(data, dict) or data.get("_target_") != "dqn.data.DataSet":
        return config
    return config | {"data": data | {"keep": [], "format_2": True}}
