"""Format 1's state of the envs, evaluations and logs."""

from typing import Any


def checkpoint_from_1(state: dict[str, Any]) -> dict[str, Any]:
    return state
