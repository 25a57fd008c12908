"""Finds out whether several instances of an env can play at once without disturbing each other."""

import contextlib
from dataclasses import dataclass
from typing import Any, Literal

import gymnasium

from dqn.envs.backend import Backend
from dqn.envs.makers import Maker
from dqn.envs.stepping.in_use import free_indices
from dqn.envs.stepping.workers import in_workers
from dqn.envs.trials.trial import REPEATED_STEPS, Trial, trace_of

Instances = Literal["many", "one_per_process", "one"]

_DISTURBED = "its instances disturb each other, as if they shared a simulator"
_SECOND_LOOKS = 2


@dataclass(frozen=True)
class Sharing:
    instances: Instances
    reason: str = ""
    borrowed: bool = False  # the one instance is the caller's own object
    drifts: bool = False  # even alone, it has stopped repeating


def check_sharing(maker: Maker, first: gymnasium.Env[Any, Any], trial: Trial) -> Sharing:
    """Make a second instance beside `first`, which has been through `trial`, and play both."""
    is_object, index = maker.original is not None, free_indices(2)[1]

    def only_one(reason: str) -> Sharing:
        return Sharing("one", reason, borrowed=is_object)

    if is_object and not trial.repeats:
        return only_one("a copy cannot be shown to be faithful, as it does not repeat from a seed")
    try:
        second = maker(index)
    except Exception as error:
        what = "it cannot be copied" if is_object else "a second one cannot be made"
        return only_one(f"{what} ({_summary(error)})")
    if second.unwrapped is first.unwrapped:
        return Sharing("one", "every call gives the same object", borrowed=True)
    with contextlib.ExitStack() as cleanup:
        if not is_object:
            cleanup.callback(second.close)
        elif not _plays_alike(trial.backend(second), trial):
            return only_one("a copy of it plays differently")
        problem = _disturbance(trial.backend(first), trial.backend(second), trial)
        drifts = problem == _DISTURBED and _drifts(first, second, trial)
        if problem is None or drifts:
            if is_object:  # only now, as an entangled copy could close what the original holds
                second.close()
            return Sharing("many", drifts=drifts)
    with contextlib.suppress(Exception):
        apart = in_workers(maker.name, maker.at([index]), 1, trial.masks, 1, trial.handling)
        with contextlib.closing(apart):
            if _disturbance(trial.backend(first), apart, trial) is None:
                return Sharing("one_per_process", problem)
    return only_one(problem)


def _drifts(first: gymnasium.Env[Any, Any], second: gymnasium.Env[Any, Any], trial: Trial) -> bool:
    """Whether `first` differs because of its own past, as Box2D's reused worlds now and then do.

    A neighbour would disturb it every time, and it would always repeat when alone.
    """
    return any(
        not _plays_alike(trial.backend(first), trial)
        or _disturbance(trial.backend(first), trial.backend(second), trial) is None
        for _ in range(_SECOND_LOOKS)
    )


def _plays_alike(backend: Backend, trial: Trial) -> bool:
    with contextlib.suppress(Exception):
        return trace_of(trial.play(backend, 0, REPEATED_STEPS)) == trial.trace
    return False


def _disturbance(first: Backend, second: Backend, trial: Trial) -> str | None:
    """What goes wrong when the two take turns, if anything."""
    turns = (trial.play(first, 0, REPEATED_STEPS), trial.play(second, 1, REPEATED_STEPS))
    try:
        trace = trace_of(ours for ours, _ in zip(*turns, strict=True))
    except Exception as error:
        return f"two instances fail when they take turns ({_summary(error)})"
    if trial.repeats and trace != trial.trace:
        return _DISTURBED
    return None


def _summary(error: Exception) -> str:
    return f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0][:200]}"
