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

from dqn.common.errors import UserError
from dqn.envs.backend import Backend, Step
from dqn.envs.goals import has_goals
from dqn.envs.masks import PLACES, Masks, MaskSource, has_mask_key, mask_from, mask_method
from dqn.envs.objects import Borrowed
from dqn.envs.spaces import Actions, MaskLayout, Spaces
from dqn.envs.stepping.generators import OwnStreams, fixed_draws
from dqn.envs.stepping.serial import Handling, SerialBackend
from dqn.envs.trials.first_steps import CHECKED_STEPS, FirstSteps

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
        backend.send(np.zeros(backend.count, np.int64), seeds)
        for left in range(steps, -1, -1):
            step = backend.recv()
            self.steps += int(np.count_nonzero(~step.first))
            yield step
            if left:
                draws = other_rng.random((backend.count, backend.spaces.actions.count))
                rng.random(out=draws[0])
                backend.send((draws if step.mask is None else draws + step.mask).argmax(1), {})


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
) -> Trial:
    """Play `TRIAL_STEPS` steps of `env`, and then the first `REPEATED_STEPS` of them again.

    Args:
        env: It is left open, and with no trace of the trial but the steps.
        mask_source: Where to look for masks, or None to ignore them.
        mask_layout: How to read a mask that has two readings.
        watched: The global generators to give the env streams of, if it draws from them.
        known: Those of them to give it streams of in any case.
        may_step: If false, it is only reset, once. Its first steps are then checked in training.
    """
    checked, play = FirstSteps(env), RandomPlay()
    observed = _Observed(checked, mask_source, mask_layout)
    handling = Handling("info", mask_layout, watched)
    backend = SerialBackend([lambda: observed], 1, "used", handling=handling)
    trace, sample = recorded(play(backend, 0, TRIAL_STEPS if may_step else 0), backend.spaces)
    played = backend.envs[0]
    used = played.streams.used() if isinstance(played, OwnStreams) else ()
    used = tuple(name for name in watched if name in used or name in known)
    source: MaskSource = next((source for source in PLACES if source in observed.found), "info")
    handling = Handling(source, observed.layout, used, untried=not may_step)
    seconds = statistics.median(observed.durations or [0])
    trial = Trial(handling, bool(observed.found), seconds, trace, sample, False, play)
    if not may_step:
        return trial
    with fixed_draws(watched):
        checked.look_at_further_starts()
    again = trace_of(play(trial.backend(env), 0, REPEATED_STEPS))
    return dataclasses.replace(trial, repeats=again == trace)


def sources_to_read(
    chosen: MaskSource | Literal["auto"] | None, in_observation: bool, has_method: bool
) -> list[MaskSource]:
    present = {"info": True, "observation": in_observation, "method": has_method}
    if chosen is None or chosen == "auto":
        return [source for source in PLACES if chosen and present[source]]
    if not present[chosen]:
        raise UserError(f"env.mask_source={chosen} needs {PLACES[chosen]}, which it lacks.")
    return [chosen]


def agreed_mask(given: dict[MaskSource, Any], actions: Actions) -> np.ndarray | None:
    """The flags that all the masks in `given` stand for."""
    flags = {}
    for source, mask in given.items():
        try:
            flags[source] = actions.legal(mask)
        except UserError as error:
            raise UserError(
                f"in {PLACES[source]}, {error}. To train without masks, set env.action_mask=false."
            ) from None
    if len({each.tobytes() for each in flags.values()}) > 1:
        raise UserError(
            f"{' and '.join(PLACES[source] for source in flags)} allow different actions. "
            f"Choose with {' or '.join(f'env.mask_source={source}' for source in flags)}."
        )
    return next(iter(flags.values()), None)


def layout_of(mask: Any, actions: Actions) -> MaskLayout:
    """What a run notes of its env's masks, so that an exported model takes them as they come."""
    if actions.is_joined(mask):
        return "joined"
    return actions.mask_layout if sum(actions.sizes) == actions.count else "auto"


class _Observed(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Times the steps, and looks for masks in every place that they may be."""

    def __init__(
        self,
        env: gymnasium.Env[Any, Any],
        source: MaskSource | Literal["auto"] | None,
        layout: MaskLayout,
    ) -> None:
        super().__init__(env)
        self._method, self._actions = mask_method(env), Actions.of(env.action_space, layout)
        in_observation = has_mask_key(env.observation_space)
        self._sources = sources_to_read(source, in_observation, self._method is not None)
        self.found: set[MaskSource] = set()
        self.layout: MaskLayout = layout
        self.durations: list[float] = []

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        return self._noted(self.env.reset(seed=seed))

    def step(self, action: Any) -> Any:
        start = time.perf_counter()
        result = self.env.step(action)
        self.durations.append(time.perf_counter() - start)
        return self._noted(result)

    def _noted(self, result: tuple[Any, ...]) -> tuple[Any, ...]:
        masks = {source: mask_from(source, self._method, result) for source in self._sources}
        given = {source: mask for source, mask in masks.items() if mask is not None}
        # After the last step, an env may well keep only one of its masks up to date.
        flags = agreed_mask(
            dict(list(given.items())[:1]) if any(result[2:4]) else given, self._actions
        )
        if flags is None:
            return *result[:-1], {}
        self.found |= given.keys()
        self.layout = layout_of(next(iter(given.values())), self._actions)
        return *result[:-1], {"action_mask": next(iter(given.values()))}
