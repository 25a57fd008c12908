"""Plays a throwaway env for a moment, to learn what it gives and how long it takes."""

import inspect
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import gymnasium
import numpy as np

from dqn.common.errors import UserError
from dqn.envs.serial import MakeEnv, SerialBackend

# A count, not a duration, so that every machine comes to the same view on masks.
TRIAL_STEPS = 64
RETURNS = {
    "reset": ("observation", "info"),
    "step": ("observation", "reward", "terminated", "truncated", "info"),
}


@dataclass(frozen=True)
class Trial:
    gives_masks: bool
    step_seconds: float


def try_out(name: str, make_env: MakeEnv, use_masks: bool) -> Trial:
    env = make_env()
    infos: list[dict[str, Any]] = []
    # An env of the old style fails obscurely inside a wrapper, so every layer is watched.
    layer: Any = env
    while layer is not None:
        for method in RETURNS:
            watched = _watched(getattr(layer, method), method, infos if layer is env else [])
            setattr(layer, method, watched)
        layer = layer.env if isinstance(layer, gymnasium.Wrapper) else None
    try:
        seconds = _play(SerialBackend(lambda: env, 1, 1, "used" if use_masks else "ignored"))
    except UserError as error:
        raise UserError(f"{name}: {str(error).removeprefix('env 0: ')}") from None
    finally:
        env.close()
    return Trial(any(info.get("action_mask") is not None for info in infos), seconds)


def _play(backend: SerialBackend) -> float:
    """The median time of a step, under random legal actions."""
    rng, durations = np.random.default_rng(0), []
    backend.send(np.zeros(1, np.int64), {0: 0})
    step = backend.recv()
    for _ in range(TRIAL_STEPS):
        legal = backend.spaces.actions.count if step.mask is None else step.mask[0].nonzero()[0]
        backend.send(rng.choice(legal, 1), {})
        start = time.perf_counter()
        step = backend.recv()
        durations.append(time.perf_counter() - start)
    return statistics.median(durations)


def _watched(
    call: Callable[..., Any], method: str, infos: list[dict[str, Any]]
) -> Callable[..., Any]:
    signature, parts = inspect.signature(call), RETURNS[method]

    def watched(*args: Any, **kwargs: Any) -> Any:
        if method == "reset":
            try:
                signature.bind(*args, **kwargs)
            except TypeError:
                raise UserError("reset() must take the keywords `seed` and `options`.") from None
        result = call(*args, **kwargs)
        if not (
            isinstance(result, tuple | list)
            and len(result) == len(parts)
            and isinstance(result[-1], dict)
        ):
            raise UserError(
                f"{method}() must return ({', '.join(parts)}), with a dict as info. "
                "An env written for the old Gym returns less."
            )
        infos.append(dict(result[-1]))
        return result

    return watched
