"""Plays an env for a moment, to learn what it gives, what it draws from and whether it repeats."""

import dataclasses
import itertools
import statistics
import time
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, Literal

import gymnasium
import numpy as np

from dqn.envs.actions import MaskLayout
from dqn.envs.backend import Backend, Step
from dqn.envs.goals import has_goals
from dqn.envs.masks import MaskInInfo, Masks, MaskSearch, MaskSource, mask_method
from dqn.envs.objects import Borrowed
from dqn.envs.spaces import Spaces
from dqn.envs.stepping.generators import OwnStreams, fixed_draws
from dqn.envs.stepping.serial import Handling, SerialBackend
from dqn.envs.trials.first_steps import CHECKED_STEPS, FirstSteps
from dqn.envs.trials.rows import RowSearch

# Counts, not durations, so that every machine comes to the same view.
TRIAL_STEPS = CHECKED_STEPS
REPEATED_STEPS = 24


class RandomPlay:
    """Plays at random before training, and keeps count, since an env may drive something real.

    Attributes:
        steps: How many steps it has made, in all envs together.
    """

    def __init__(self) -> None:
        self.steps = 0

    def __call__(self, backend: Backend, seed: int, steps: int, others: int = 1) -> Iterator[Step]:
        """A seeded reset, and then `steps` ticks of random legal actions.

        The first env and its actions follow `seed`, and the other envs follow seeds from `others`.
        """
        seeds = {env: others + env if env else seed for env in range(backend.count)}
        rng, other_rng = np.random.default_rng(seed), np.random.default_rng(others)
        shape = (backend.count, *backend.spaces.actions.options)
        backend.send(np.zeros(shape[:-1], np.int64), seeds)
        for left in range(steps, -1, -1):
            step = backend.recv()
            self.steps += int(np.count_nonzero(~step.first))
            yield step
            if left:
                draws = other_rng.random(shape)
                rng.random(out=draws[0])
                backend.send((draws if step.mask is None else draws + step.mask).argmax(-1), {})


def trace_of(steps: Iterable[Step]) -> list[int]:
    """A checksum of what the first env shows at each of the first ticks."""
    trace = []
    for step in itertools.islice(steps, 1 + REPEATED_STEPS):
        checksum = 0
        for array in (*step.obs, step.reward, step.terminated, step.truncated):
            checksum = zlib.crc32(array[:1].data, checksum)
        trace.append(checksum)
    return trace


@dataclass(frozen=True)
class Trial:
    handling: Handling
    gives_masks: bool
    step_seconds: float
    trace: list[int]  # of the first `REPEATED_STEPS` steps from seed 0
    sample: list[Step]  # its ticks, if the env has goals
    repeats: bool
    play: RandomPlay
    is_factored: bool = False

    @property
    def masks(self) -> Masks:
        return "used" if self.gives_masks else "ignored"

    def backend(self, env: gymnasium.Env[Any, Any]) -> SerialBackend:
        """For playing `env` as the trial did. It leaves `env` open."""
        return SerialBackend([lambda: Borrowed(env)], 1, self.masks, handling=self.handling)


def recorded(steps: Iterator[Step], spaces: Spaces) -> tuple[list[int], list[Step]]:
    """The trace of `steps`, and all of them if hindsight may need them. Images take much room."""
    if has_goals(spaces):
        sample = list(steps)
        return trace_of(sample), sample
    trace = trace_of(steps)
    for _ in steps:
        pass
    return trace, []


def try_out(
    env: gymnasium.Env[Any, Any],
    mask_source: MaskSource | Literal["auto"] | None,
    mask_layout: MaskLayout,
    watched: tuple[str, ...],
    known: tuple[str, ...],
    may_step: bool = True,
    rows: RowSearch | None = None,
) -> Trial:
    """Play `TRIAL_STEPS` steps of `env`, and then the first `REPEATED_STEPS` of them again.

    Args:
        env: It is left open, and with no trace of the trial but the steps.
        mask_source: Where to look for masks, or None to ignore them.
        mask_layout: How to read a mask that has two readings.
        watched: The global generators to give the env streams of, if it draws from them.
        known: Those of them to give it streams of in any case.
        may_step: If false, it is only reset, once. Its first steps are then checked in training.
        rows: Learns how to read the sets in its observations.
    """
    checked, play = FirstSteps(env), RandomPlay()
    rows = rows or RowSearch(env)
    tried = Handling("info", mask_layout, watched, sets=rows.declared)
    actions, timed = tried.actions(env.action_space), _Timed(checked)
    search = MaskSearch(actions, mask_source, env.observation_space, bool(mask_method(env)))
    searched = MaskInInfo(timed, search.sources, search)
    backend = SerialBackend([lambda: searched], 1, "used", handling=tried)
    steps = rows.watching(play(backend, 0, TRIAL_STEPS if may_step else 0), backend.spaces)
    trace, sample = recorded(steps, backend.spaces)
    played = backend.envs[0]
    used = played.streams.used() if isinstance(played, OwnStreams) else ()
    used = tuple(name for name in watched if name in used or name in known)
    handling = Handling(search.source or "info", search.layout, used, untried=not may_step)
    handling = rows.settled(handling, bool(search.source))
    seconds = statistics.median(timed.durations or [0])
    trial = Trial(
        handling,
        bool(search.source),
        seconds,
        trace,
        sample,
        False,
        play,
        bool(actions.index_shape),
    )
    if not may_step:
        return trial
    if handling.sets != tried.sets:  # The steps now have other shapes.
        trace, sample = recorded(play(trial.backend(env), 0, TRIAL_STEPS), backend.spaces)
        trial = dataclasses.replace(trial, trace=trace, sample=sample)
    with fixed_draws(watched):
        checked.look_at_further_starts()
    again = trace_of(play(trial.backend(env), 0, REPEATED_STEPS))
    return dataclasses.replace(trial, repeats=again == trace)


class _Timed(gymnasium.Wrapper[Any, Any, Any, Any]):
    def __init__(self, env: gymnasium.Env[Any, Any]) -> None:
        super().__init__(env)
        self.durations: list[float] = []

    def step(self, action: Any) -> Any:
        start = time.perf_counter()
        result = self.env.step(action)
        self.durations.append(time.perf_counter() - start)
        return result
