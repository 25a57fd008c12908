"""Returns: how the steps that follow a row add up to its target."""

from dqn.returns.base import NStep, Returns

__all__ = ["NStep", "Returns"]
