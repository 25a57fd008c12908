"""A batch of envs that can be brought back to mid-episode by repeating seeds and actions."""

from collections.abc import Sequence
from enum import IntEnum
from typing import Any

import numpy as np

from dqn.common.errors import UserError
from dqn.envs.backend import IDLE, Backend, EnvSpec, Step

# Bounds the log, and the time a resume takes, for envs that never end. An env that was seeded
# longer ago than this comes back in a new episode.
MAX_REPEATED_TICKS = 100_000
MAX_REWARD = float(np.finfo(np.float32).max)


class Purpose(IntEnum):
    """Keeps the random streams of one run apart, and apart from those of every other seed."""

    TRAINING = 0
    EVALUATION = 1
    REVIEW = 2  # `dqn eval`
    WEIGHTS = 3
    DRAWS = 4


def derive_seed(*key: int) -> int:
    """A seed that depends on all of `key`. It has 31 bits, as the Atari emulator demands."""
    # The length goes in too, because SeedSequence ignores trailing zeros.
    return int(np.random.SeedSequence([len(key), *key]).generate_state(1)[0] >> 1)


class Envs:
    """`per_seed` envs for each of `seeds`, stepped together, on `backend` if one is given."""

    def __init__(
        self,
        spec: EnvSpec,
        per_seed: int,
        seeds: Sequence[int] = (0,),
        backend: Backend | None = None,
    ) -> None:
        self.spec, self.per_seed, self.seeds = spec, per_seed, list(seeds)
        self.count = per_seed * len(seeds)
        self.backend: Backend = backend or spec.make(self.count)
        self.spaces = self.backend.spaces
        self._stream: tuple[int, ...] = ()
        self._ticks = 0
        self._seeded_at = np.zeros(self.count, np.int64)  # the tick of each env's last seeding
        self._oldest = 0  # the earliest of those
        self._log = bytearray()  # int16 actions, for the ticks since the oldest seeding
        self._ended = np.zeros(self.count, bool)
        self._overdue = np.zeros(self.count, bool)  # to be seeded at the next tick, come what may

    def reset(self, *stream: int) -> Step:
        """Start every env afresh, on the random streams that `stream` names."""
        self._stream, self._ticks, self._log = tuple(map(int, stream)), 0, bytearray()
        self._seeded_at[:] = 0
        self._overdue[:] = True
        self.send(np.zeros(self.count, np.int64))
        return self.recv()

    def send(self, actions: np.ndarray) -> None:
        old = self._seeded_at <= self._ticks - self.backend.reseed_after
        due = (self._overdue | (self._ended & old)).nonzero()[0]
        seeds = {}
        if len(due):
            self._seeded_at[due], self._overdue[:] = self._ticks, False
            self._oldest = int(self._seeded_at.min())
            seeds = self._seeds_of(due)
        self._ticks += 1
        self._log += actions.astype(np.int16).tobytes()
        kept = min(self._ticks - self._oldest, MAX_REPEATED_TICKS)
        del self._log[: -2 * self.count * kept]
        self.backend.send(actions, seeds)

    def recv(self) -> Step:
        step = self.backend.recv()
        self._ended = step.ended
        if not (storable := np.abs(step.reward) <= MAX_REWARD).all():  # NaN fails this too
            env = int(storable.argmin())
            raise UserError(f"env {env}: the reward is {step.reward[env]}")
        for field, values in zip(self.spaces.fields, step.obs, strict=True):
            if field.check(values):
                env = next(env for env in range(self.count) if field.check(values[env]))
                raise UserError(f"env {env}: {field.check(values[env])}")
        return step

    def close(self) -> None:
        self.backend.close()

    def state_dict(self) -> dict[str, Any]:
        return {
            "stream": self._stream,
            "ticks": self._ticks,
            "seeded_at": self._seeded_at.copy(),
            "overdue": self._overdue.copy(),
            "actions": np.frombuffer(self._log, np.int16).reshape(-1, self.count).copy(),
        }

    def restore(self, state: dict[str, Any], step: Step) -> np.ndarray:
        """Bring the envs back to where they showed `step`, and flag those that came back otherwise.

        Their episodes are marked in `step` as truncated, and they start new ones at the next tick.
        """
        self._stream, self._ticks = tuple(state["stream"]), state["ticks"]
        self._seeded_at = np.asarray(state["seeded_at"]).copy()
        self._oldest = int(self._seeded_at.min())
        actions = np.asarray(state["actions"], np.int16)
        self._log = bytearray(actions.tobytes())
        try:
            lost = self._repeat(actions, step)
        except Exception:
            # An env that does not repeat may reject the old actions. That must not cost the run.
            self.backend.close()
            self.backend = self.spec.make(self.count)
            self.backend.send(np.zeros(self.count, np.int64), self._seeds_of(np.arange(self.count)))
            self.backend.recv()
            lost = np.ones(self.count, bool)
        step.truncated |= lost & ~step.terminated
        self._ended, self._overdue = step.ended, np.asarray(state["overdue"]) | lost
        return lost

    def _repeat(self, log: np.ndarray, expected: Step) -> np.ndarray:
        everyone = np.arange(self.count)
        self.backend.send(np.zeros(self.count, np.int64), self._seeds_of(everyone))
        step = self.backend.recv()
        lost = self._seeded_at < self._ticks - len(log)
        start = int(self._seeded_at[~lost].min(initial=self._ticks))
        for tick in range(start + 1, self._ticks):
            logged = log[tick - self._ticks].astype(np.int64)
            playing = self._seeded_at < tick
            if step.mask is not None:
                lost |= playing & ~step.ended & ~step.mask[everyone, logged]
            starting = np.flatnonzero(self._seeded_at == tick)
            self.backend.send(np.where(playing & ~lost, logged, IDLE), self._seeds_of(starting))
            step = self.backend.recv()
        for seen, stored in zip(_evidence(step), _evidence(expected), strict=True):
            lost |= (seen != stored).reshape(self.count, -1).any(1)
        return lost

    def _seeds_of(self, envs: np.ndarray) -> dict[int, int]:
        return {
            env: derive_seed(
                self.seeds[env // self.per_seed],
                *self._stream,
                env % self.per_seed,
                int(self._seeded_at[env]),
            )
            for env in envs.tolist()
        }


def _evidence(step: Step) -> list[np.ndarray]:
    masks = [] if step.mask is None else [step.mask]
    return [*step.obs, *masks, step.reward.astype(np.float32), step.ended, step.first]
