"""Deep Q-learning from composable parts."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from dqn.api.stored import load

__all__ = ["load"]


def __getattr__(name: str) -> Any:
    # Importing torch takes seconds, which `dqn --help` and env workers should not pay.
    if name == "load":
        from dqn.api.stored import load

        return load
    raise AttributeError(f"module 'dqn' has no attribute {name!r}")
