"""Returns: how the steps that follow a row add up to its target."""

from dqn.returns.base import NStep, Returns
from dqn.returns.lambda_returns import Lambda
from dqn.returns.retrace import Retrace
from dqn.returns.smooth_endings import SmoothEndings

__all__ = ["Lambda", "NStep", "Retrace", "Returns", "SmoothEndings"]
