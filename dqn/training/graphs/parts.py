"""Tells whether a graph may skip the Python of some parts, and notices when they change."""

import functools
import inspect
import operator
import sys
from collections.abc import Collection, Iterable, Iterator
from itertools import chain
from typing import Any

from gymnasium.vector import VectorEnv
from torch import Tensor, nn
from torch.optim import Optimizer
from torch.utils.hooks import RemovableHandle

from dqn.schedules import Scheduled
from dqn.training.graphs.support import (
    GLOBAL_HOOKS,
    MODULE_HOOKS,
    OPTIMIZER_HOOKS,
    WEIGHT_HOOKS,
    missing_name,
)
from dqn.training.graphs.trace import address

# Their classes do nothing in Python that a later call would do otherwise.
_KNOWN_CLASSES = ("dqn.", "torch.nn.", "torch.optim.", "builtins.", "abc.", "typing.")
_MODULE_INTERNALS = frozenset(vars(nn.Module()))
_TRAINING, _REQUIRES_GRAD = operator.attrgetter("training"), operator.attrgetter("requires_grad")


def is_capturable(part: Any) -> bool:
    """Whether `part` itself, leaving aside what it holds, has declared that it may be captured.

    Ours and torch's need not. A subclass does not inherit the word of its base: it has new code.
    """
    if "capturable" in getattr(part, "__dict__", ()):
        return bool(part.capturable)
    if inspect.isroutine(part):
        # Not `__module__`, which a wrapper copies from the function that it wraps.
        home = getattr(part, "__globals__", {"__name__": getattr(part, "__module__", None)})
        package = str(home.get("__name__")).partition(".")[0]
        if package == "torch" and hasattr(part, "__wrapped__"):  # as by `torch.no_grad()`
            return is_capturable(part.__wrapped__)
        owner = getattr(part, "__objclass__", None)
        return package in ("dqn", "torch") or (owner is not None and issubclass(Tensor, owner))
    for kind in type(part).__mro__:
        if "capturable" in vars(kind):
            return bool(part.capturable)
        if not f"{kind.__module__}.".startswith(_KNOWN_CLASSES):
            return False
    return True


class GraphParts:
    """`roots`, with the modules and functions inside them."""

    def __init__(self, roots: Iterable[object]) -> None:
        found: dict[int, Any] = {}
        pending = [root for root in roots if root is not None][::-1]
        while pending:
            if id(part := pending.pop()) not in found:
                found[id(part)] = part
                pending += _inside(part)
        self._all = [part for part in found.values() if not _only_passes_on(part)]
        self._modules = [part for part in self._all if isinstance(part, nn.Module)]
        self._optimizers = [part for part in self._all if isinstance(part, Optimizer)]
        weights = chain.from_iterable(module.parameters(recurse=False) for module in self._modules)
        self.weights: list[Tensor] = list({id(weight): weight for weight in weights}.values())
        self.obstacle = next(self._obstacles(), None)

    def _obstacles(self) -> Iterator[str]:
        if name := missing_name(self._optimizers):
            yield f"this version of torch has no {name}"
        for part in self._all:
            if not is_capturable(part):
                yield f"{_name(part)} does not set capturable = True"
        for owners, hooks in ((self._modules, MODULE_HOOKS), (self._optimizers, OPTIMIZER_HOOKS)):
            for owner in owners:
                if _any_of(owner, hooks):
                    yield f"{_name(owner)} has a hook"
        if any(_any_of(weight, WEIGHT_HOOKS) for weight in self.weights):
            yield "a weight has a hook"
        if any(_any_of(sys.modules[module], hooks) for module, hooks in GLOBAL_HOOKS.items()):
            yield "torch has a global hook"

    def layout(self, inputs: Collection[int]) -> "Assumptions":
        """What a graph that uses the memory at the addresses `inputs` takes for granted."""

        def used(table: dict[Any, Any]) -> bool:
            return any(isinstance(x, Tensor) and address(x) in inputs for x in table.values())

        tables: list[dict[Any, Any]] = [m._modules for m in self._modules if m._modules]
        tables += [t for m in self._modules for t in (m._parameters, m._buffers) if used(t)]
        for optimizer in self._optimizers:
            own = [*optimizer.param_groups, *optimizer.state.values()]
            if any(map(used, own)):
                tables += [vars(optimizer), optimizer.state, *own]
        # A curriculum sets an env's attributes.
        envs = [part for part in self._all if isinstance(part, VectorEnv)]
        tables += [vars(each) for env in envs for each in (env, env.unwrapped)]
        weights = [weight for weight in self.weights if address(weight) in inputs]
        return Assumptions(tables, self._modules, weights)


class Assumptions:
    """Notices a new hook, a replaced module or tensor, a frozen weight, or a switch of mode.

    It is asked before each launch, so its loops all run in C.
    """

    def __init__(
        self, tables: list[dict[Any, Any]], modules: list[nn.Module], weights: list[Tensor]
    ) -> None:
        self._views = [table.values() for table in tables]
        self._modules, self._weights = modules, weights
        self._objects, self._numbers = self._look()

    def _look(self) -> tuple[list[Any], list[int]]:
        # Every kind of hook gets a numbered handle, so one number tells of them all.
        numbers = [RemovableHandle.next_id, *map(_TRAINING, self._modules)]
        numbers += map(_REQUIRES_GRAD, self._weights)
        numbers += map(Tensor.data_ptr, self._weights)
        return list(chain.from_iterable(self._views)), numbers

    def unchanged(self) -> bool:
        objects, numbers = self._look()
        return (
            numbers == self._numbers
            and len(objects) == len(self._objects)
            and all(map(operator.is_, objects, self._objects))
        )


def _inside(part: Any) -> list[Any]:
    """The code that `part` holds and may run."""
    if inspect.ismethod(part):
        own = getattr(type(part.__self__), part.__name__, None) is part.__func__
        return [part.__self__] if own else [part.__self__, part.__func__]
    if _only_passes_on(part):
        return _code_in([part.func, part.args, part.keywords])
    if not isinstance(part, nn.Module):
        return []
    # A schedule runs between the graph's launches. A user who declares a module answers for its
    # helper functions, though not for the modules in it.
    if isinstance(part, Scheduled) or getattr(part, "capturable", False):
        return list(part.children())
    attributes = [value for name, value in vars(part).items() if name not in _MODULE_INTERNALS]
    return [*part.children(), *_code_in(attributes)]


def _code_in(value: Any) -> list[Any]:
    if isinstance(value, dict):
        return _code_in(list(value.values()))
    if isinstance(value, list | tuple):
        return [code for item in value for code in _code_in(item)]
    # A class is held in order to build with it, which happens before any graph.
    return [value] if callable(value) and not isinstance(value, type) else []


def _only_passes_on(part: Any) -> bool:
    partial = isinstance(part, functools.partial) and not hasattr(part, "capturable")
    return partial or inspect.ismethod(part)


def _any_of(owner: Any, hooks: tuple[str, ...]) -> bool:
    return any(getattr(owner, name) for name in hooks)


def _name(part: Any) -> str:
    return part.__name__ if inspect.isroutine(part) else type(part).__name__
