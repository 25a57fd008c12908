"""Checks of an env that cost too much for every step, and so are made of its first ones."""

import contextlib
import inspect
from collections.abc import Callable, Iterator
from typing import Any

import gymnasium
import numpy as np

from dqn.common.errors import UserError
from dqn.envs.fields import SetField, as_array, fields_of
from dqn.envs.objects import layers
from dqn.envs.trials.rounding import WideNumbers

CHECKED_STEPS = 64
RETURNS = {
    "reset": ("observation", "info"),
    "step": ("observation", "reward", "terminated", "truncated", "info"),
}
_FURTHER_STARTS = 8


class FirstSteps(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Checks the form of what the first calls return, and that float32 can hold it."""

    def __init__(self, env: gymnasium.Env[Any, Any]) -> None:
        super().__init__(env)
        self._fields = [f for f in fields_of(env.observation_space) if not isinstance(f, SetField)]
        self._numbers, self._calls = WideNumbers(self._fields), 0

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        return self._checked(lambda: self.env.reset(seed=seed, options=options))

    def step(self, action: Any) -> Any:
        return self._checked(lambda: self.env.step(action))

    def look_at_further_starts(self) -> None:
        """A large number may change only between episodes, and the first may not have ended."""
        if self._numbers.are_large:
            for seed in range(1, 1 + _FURTHER_STARTS):
                self._note(self.env.reset(seed=seed)[0])
            self._numbers.require_kept_apart()

    def _checked(self, call: Callable[[], Any]) -> Any:
        if self._calls > CHECKED_STEPS:
            return call()
        with _checking_returns(self.env):
            result = call()
        self._note(result[0])
        self._calls += 1
        if self._calls > CHECKED_STEPS:
            self._numbers.require_kept_apart()
        return result

    def _note(self, observation: Any) -> None:
        self._numbers.add([field.pick(observation) for field in self._fields])


def require_results(result: Any, method: str, info: type | tuple[type, ...] = dict) -> None:
    """Refuse what `reset` or `step` returned, unless it has Gymnasium's parts."""
    parts = RETURNS[method]
    if not (
        isinstance(result, tuple | list)
        and len(result) == len(parts)
        and isinstance(result[-1], info)
    ):
        raise UserError(
            f"{method}() must return ({', '.join(parts)}), with a dict as info. "
            "An env written for the old Gym returns less."
        )


def require_flags(terminated: Any, truncated: Any, count: int = 1) -> None:
    """Refuse them unless each has a truth value for each of `count` envs."""
    for name, flag in (("terminated", terminated), ("truncated", truncated)):
        if flag is None or type(flag) in (bool, np.bool_):
            continue
        values = as_array(flag)
        if not (values.size == count and values.dtype.kind in "biuf" and (values >= 0).all()):
            raise UserError(
                f"{name} is a {type(flag).__name__} ({flag!r:.60}), and must be True or False"
                f"{' for each env' if count > 1 else ''}. step() returns "
                f"({', '.join(RETURNS['step'])}), in that order."
            )


@contextlib.contextmanager
def _checking_returns(env: gymnasium.Env[Any, Any]) -> Iterator[None]:
    """An env of the old style fails obscurely inside a wrapper, so every layer is checked."""
    with contextlib.ExitStack() as undo:
        for layer in layers(env):
            for method in RETURNS if isinstance(layer, gymnasium.Env) else ():
                if method in vars(layer):
                    undo.callback(setattr, layer, method, vars(layer)[method])
                else:
                    undo.callback(vars(layer).pop, method, None)
                vars(layer)[method] = _checking(getattr(layer, method), method)
        yield


def _checking(call: Callable[..., Any], method: str) -> Callable[..., Any]:
    def checked(*args: Any, **kwargs: Any) -> Any:
        if method == "reset":
            try:
                inspect.signature(call).bind(*args, **kwargs)
            except TypeError:
                raise UserError("reset() must take the keywords `seed` and `options`.") from None
        result = call(*args, **kwargs)
        require_results(result, method)
        if method == "step":
            require_flags(*result[2:4])
        return result

    return checked
