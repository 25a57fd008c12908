"""Deep Q-learning from composable parts.

    import dqn

    run = dqn.train("CartPole-v1", total_steps=50_000)
    print(dqn.evaluate(run.policy, "CartPole-v1").mean())

`train` and `resume` give a `Run`. `load` gives the `Policy` of a stored run, which `evaluate`
scores and `export` writes as ONNX. Subclass `Callback` to watch or stop a run, and `LossTerm` to
add to its loss. `check` tries a part of your own. An `Agent` learns inside a program that owns
the loop. A mistake that you can mend raises `UserError`.
"""

from dqn.common import safe_path as _safe_path  # noqa: F401

# isort: split
import importlib
from typing import TYPE_CHECKING

from dqn.common.errors import UserError

__all__ = [
    "Agent",
    "Callback",
    "Estimate",
    "LossTerm",
    "Policy",
    "Prediction",
    "Run",
    "UserError",
    "__version__",
    "check",
    "estimate",
    "evaluate",
    "export",
    "load",
    "record",
    "resume",
    "train",
]

if TYPE_CHECKING:
    from dqn.api.checking.check import check
    from dqn.api.estimate import estimate
    from dqn.api.policies.policy import Policy
    from dqn.api.record import record
    from dqn.api.run import Run
    from dqn.api.service.agent import Agent
    from dqn.api.stored import load
    from dqn.api.train import resume, train
    from dqn.api.use import evaluate, export
    from dqn.objectives import LossTerm, Prediction
    from dqn.training.callbacks import Callback
    from dqn.training.estimation import Estimate

    __version__: str
else:
    # Importing torch takes seconds, which `dqn --help` and env workers should not pay.
    _MODULES = {
        "Agent": "dqn.api.service.agent",
        "Callback": "dqn.training.callbacks",
        "Estimate": "dqn.training.estimation",
        "LossTerm": "dqn.objectives",
        "Policy": "dqn.api.policies.policy",
        "Prediction": "dqn.objectives",
        "Run": "dqn.api.run",
        "check": "dqn.api.checking.check",
        "estimate": "dqn.api.estimate",
        "evaluate": "dqn.api.use",
        "export": "dqn.api.use",
        "load": "dqn.api.stored",
        "record": "dqn.api.record",
        "resume": "dqn.api.train",
        "train": "dqn.api.train",
    }

    def __getattr__(name: str) -> object:
        if name == "__version__":
            return importlib.import_module("importlib.metadata").version("dqn")
        if name not in _MODULES:
            raise AttributeError(f"module 'dqn' has no attribute {name!r}")
        return getattr(importlib.import_module(_MODULES[name]), name)

    def __dir__() -> list[str]:
        return sorted({*__all__, *(name for name in globals() if name.startswith("__"))})
