"""A vector env that declares no autoreset mode must show in play that its mode is `NEXT_STEP`."""

import numpy as np

from dqn.envs.backend import Step
from dqn.envs.stepping.vector import VectorBackend, undeclared_mode

_ENDINGS = 32
_MOST_TICKS = 5000


def require_next_step(backend: VectorBackend) -> None:
    """Refuse the env unless its episodes' last observations are followed by a step that resets.

    An env that resets in the same step instead shows a new start as the last observation, and then
    makes an episode's first step. So there are two proofs that it does not: last observations are
    unlike starts, or first steps pay or end, as the step after an ending never does.
    """
    rng = np.random.default_rng(0)
    lasts, afters = _endings(backend, rng)
    count = len(lasts)
    starts, eventful = _beginnings(backend, rng, 3 * count)
    if count:
        rows, known = np.concatenate([lasts, afters, starts[:count]]), starts[count:]
        of_lasts, *of_others = _distances(rows, known).reshape(3, count)
        farther = np.sign(of_lasts - np.max(of_others, axis=0))
        if _is_beyond_chance(farther) or _is_beyond_chance(eventful[:count]):
            return
    raise undeclared_mode("and random play did not show when it resets")


def _endings(backend: VectorBackend, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """The last observations of some episodes, and those that followed them, each [N, D]."""
    lasts: list[np.ndarray] = []
    afters: list[np.ndarray] = []
    before = _reset(backend, rng)
    for _ in range(_MOST_TICKS):
        step, ended = backend.step_as_it_is(rng), before.ended
        if _is_eventful(step)[ended].any():
            raise undeclared_mode("and the step after an ending paid a reward or ended again")
        lasts += list(_rows(before, ended))
        afters += list(_rows(step, ended))
        before = step
        if len(lasts) >= _ENDINGS:
            break
    return np.array(lasts[:_ENDINGS]), np.array(afters[:_ENDINGS])


def _beginnings(
    backend: VectorBackend, rng: np.random.Generator, count: int
) -> tuple[np.ndarray, np.ndarray]:
    """`count` first observations [N, D], and whether a step from each paid or ended [N]."""
    starts: list[np.ndarray] = []
    eventful: list[bool] = []
    while len(starts) < count:
        step = _reset(backend, rng)
        starts += list(_rows(step, step.first))
        eventful += list(_is_eventful(backend.step_as_it_is(rng)))
    return np.array(starts[:count]), np.array(eventful[:count], int)


def _reset(backend: VectorBackend, rng: np.random.Generator) -> Step:
    seeds = rng.integers(2**31, size=backend.count).tolist()
    backend.send(np.zeros(backend.count, np.int64), dict(enumerate(seeds)))
    return backend.recv()


def _is_eventful(step: Step) -> np.ndarray:
    return step.ended | (step.reward != 0)


def _rows(step: Step, envs: np.ndarray) -> np.ndarray:
    return np.hstack([values.reshape(len(envs), -1)[envs] for values in step.obs], dtype=float)


def _distances(rows: np.ndarray, known: np.ndarray) -> np.ndarray:
    """From each of `rows` to the nearest of `known`. A feature counts by how steady it is there."""
    spread = np.ptp(known, axis=0)
    spread = np.where(spread > 0, spread, 1e-3 * np.abs(rows - known[0]).max(0).clip(min=1e-30))
    return np.array([(np.abs(known - row) / spread).sum(1).min() for row in rows])


def _is_beyond_chance(signs: np.ndarray) -> bool:
    """A sign test, at three standard deviations."""
    return bool(signs.sum() > 3 * np.sqrt(np.count_nonzero(signs)))
