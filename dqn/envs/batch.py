"""A batch of envs that can be brought back to mid-episode by repeating seeds and actions."""

import contextlib
import threading
import time
from collections.abc import Callable, Sequence
from enum import IntEnum
from typing import Any

import numpy as np

from dqn.common.errors import UserError
from dqn.envs.backend import Backend, EnvSpec, Step, allows, where_playing
from dqn.envs.checksums import checksums
from dqn.envs.stepping.calls import env_call

# Bounds the log for envs that never end. An env that was seeded longer ago than this comes back in
# a new episode.
MAX_REPEATED_TICKS = 100_000
# The longest playback, for each 500 ticks of `reseed_after`: a backend that is seldom seeded has
# chosen a long resume.
PLAYBACK_SECONDS = 60.0
_SHARE_TO_JUDGE_PACE = 0.05  # of that time
_SECONDS_TO_CLOSE = 3.0  # for envs that have failed
MAX_REWARD = float(np.finfo(np.float32).max)


class Purpose(IntEnum):
    """Keeps the random streams of one run apart, and apart from those of every other seed."""

    TRAINING = 0
    EVALUATION = 1  # the instances that choose the best weights
    REVIEW = 2  # `dqn eval`
    WEIGHTS = 3
    DRAWS = 4
    FINAL = 5  # the fresh instances at the end of a run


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
        self.backend: Backend = backend or env_call(spec.make, self.count)
        self.spaces = self.backend.spaces
        self._action_shape = (self.count, *self.spaces.actions.index_shape)
        self._stream: tuple[int, ...] = ()
        self._ticks = 0
        self._seeded_at = np.zeros(self.count, np.int64)  # the tick of each env's last seeding
        self._oldest = 0  # the earliest of those
        self._log = bytearray()  # int16 actions, for the ticks since the oldest seeding
        self._checksums = bytearray()  # uint16, for the latest of those ticks
        self._ended = np.zeros(self.count, bool)
        self._overdue = np.zeros(self.count, bool)  # to be seeded at the next tick, come what may
        self._chosen: dict[int, int] = {}  # the seeds that `restart_at` has given some of those
        self._sent: tuple[np.ndarray, np.ndarray] | None = None  # the tick that has no answer yet
        self._failure: BaseException | None = None
        self.in_doubt = False  # a tick has had no answer, so `close` may get none either

    def reset(self, *stream: int) -> Step:
        """Start every env afresh, on the random streams that `stream` names."""
        self._stream, self._ticks = tuple(map(int, stream)), 0
        self._log, self._checksums = bytearray(), bytearray()
        self._seeded_at[:] = 0
        self._overdue[:] = True
        self.send(np.zeros(self._action_shape, np.int64))
        return self.recv()

    def send(self, actions: np.ndarray) -> None:
        """Start a tick. If that fails, `recv` raises, so that a tick can fail in one place only."""
        old = self._seeded_at <= self._ticks - self.backend.reseed_after
        due = (self._overdue | (self._ended & old)).nonzero()[0]
        self._sent, self.in_doubt = (actions, due), True
        seeds = {env: self._seed(env, self._ticks) for env in due.tolist()} | self._chosen
        self._chosen = {}
        try:
            env_call(self.backend.send, actions, seeds)
        except BaseException as error:
            self._failure = error

    def recv(self) -> Step:
        """Finish the tick. If this raises, `state_dict` is as it was before `send`."""
        if (failure := self._failure) is not None:
            self._failure = None
            raise failure
        step = env_call(self.backend.recv)
        if not (storable := np.abs(step.reward) <= MAX_REWARD).all():  # NaN fails this too
            env = int(storable.argmin())
            raise UserError(f"env {env}: the reward is {step.reward[env]}")
        for field, values in zip(self.spaces.fields, step.obs, strict=True):
            if field.check(values):
                env = next(env for env in range(self.count) if field.check(values[env]))
                raise UserError(f"env {env}: {field.check(values[env])}")
        self._note(step)
        self.in_doubt = False
        return step

    def _note(self, step: Step) -> None:
        assert self._sent is not None
        (actions, due), self._sent, self._ended = self._sent, None, step.ended
        if len(due):
            self._seeded_at[due], self._overdue[:] = self._ticks, False
            self._oldest = int(self._seeded_at.min())
        self._ticks += 1
        self._log += actions.astype(np.int16).tobytes()
        self._checksums += checksums(step).tobytes()
        kept = 2 * self.count * min(self._ticks - self._oldest, MAX_REPEATED_TICKS)
        del self._log[: -kept * (actions.size // self.count)], self._checksums[:-kept]

    def restart(self, which: np.ndarray) -> None:
        """Have the envs flagged in `which` seeded and reset at the next tick."""
        self._overdue |= which

    def restart_at(self, env: int, stream: tuple[int, ...], episode: int) -> int:
        """Have `env` start the episode of that number in `stream` at the next tick. Gives its seed.

        That episode is the same however many envs there are. `play_back` cannot repeat it.
        """
        cases = self.spec.cases
        seed = derive_seed(self.seeds[env // self.per_seed], *stream, episode)
        self._chosen[env], self._overdue[env] = seed - seed % cases + episode % cases, True
        return self._chosen[env]

    def close(self) -> None:
        if not self.in_doubt:
            self.backend.close()
            return

        # An env that has failed or hung may well do so again, and must not hide the first error.
        def close() -> None:
            with contextlib.suppress(Exception):
                self.backend.close()

        closing = threading.Thread(target=close, daemon=True)
        closing.start()
        closing.join(_SECONDS_TO_CLOSE)

    def state_dict(self) -> dict[str, Any]:
        return {
            "stream": self._stream,
            "ticks": self._ticks,
            "seeded_at": self._seeded_at.copy(),
            "overdue": self._overdue.copy(),
            "actions": np.frombuffer(self._log, np.int16).reshape(-1, *self._action_shape).copy(),
            "checksums": np.frombuffer(self._checksums, np.int16).reshape(-1, self.count).copy(),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Take up the record of seeds and actions. The envs do not move until `play_back`."""
        self._stream, self._ticks = tuple(state["stream"]), state["ticks"]
        self._seeded_at, self._overdue = state["seeded_at"].copy(), state["overdue"].copy()
        self._oldest = int(self._seeded_at.min())
        self._log = bytearray(state["actions"].tobytes())
        self._checksums = bytearray(state["checksums"].tobytes())

    @property
    def steps_to_play_back(self) -> int:
        """The most that `play_back` makes, after `load_state_dict`."""
        if self._overdue.all() or not self.spec.repeats:
            return 0
        behind = np.minimum(self._ticks - self._seeded_at - 1, MAX_REPEATED_TICKS)
        if self.spec.fixed_count:  # A user's vector env steps all its envs or none.
            return int(behind.max() * self.count)
        return int(behind[~self._overdue].sum())

    def play_back(
        self, step: Step, allowed: bool = True, check: Callable[[], None] = lambda: None
    ) -> tuple[np.ndarray, str]:
        """Bring the envs back to where they showed `step`, after `load_state_dict`.

        Args:
            step: What they showed last.
            allowed: If false, no env is touched.
            check: Called at every tick. It may raise an interrupt.

        Returns:
            Flags [envs] of those that are not back, which the caller must `restart`, and why.
        """
        self._ended, wanted = step.ended, ~self._overdue
        if not allowed:
            return wanted, "were not played back, as play_back=false or extra_steps=false"
        if wanted.any() and not self.spec.repeats:
            return wanted, "did not repeat in a trial, so they were not played back"
        try:
            back, reason = self._repeat(wanted, step, check)
        except Exception as error:
            # An env that does not repeat may reject the old actions. That must not cost the run.
            with contextlib.suppress(Exception):
                env_call(self.backend.close)
            self.backend = env_call(self.spec.make, self.count)
            return wanted, f"failed as they were played back ({type(error).__name__})"
        if self.spec.fixed_count and not back.all():
            return wanted, reason  # A user's vector env may be unable to reset only some.
        return wanted & ~back, reason

    def _repeat(
        self, wanted: np.ndarray, expected: Step, check: Callable[[], None]
    ) -> tuple[np.ndarray, str]:
        state, everyone = self.state_dict(), np.arange(self.count)
        log, sums = state["actions"], state["checksums"].view(np.uint16)
        back = wanted & (self._seeded_at >= self._ticks - len(log))
        too_long = "would take too long to play back"
        if not back.any():
            return back, too_long
        reason = "did not repeat from their seed and actions"
        limit = PLAYBACK_SECONDS * max(1, self.backend.reseed_after / 500)
        start, work = int(self._seeded_at[back].min()), (self._ticks - self._seeded_at)[back].sum()
        step = self._tick(np.zeros(self._action_shape, np.int64), everyone)
        began, done, tried = time.monotonic(), 0, back.copy()
        for tick in range(start, self._ticks):
            check()
            if tick > start:
                logged = log[tick - self._ticks].astype(np.int64)
                playing = self._seeded_at < tick
                if step.mask is not None:
                    back &= ~playing | step.ended | allows(step.mask, logged)
                starting = np.flatnonzero(back & (self._seeded_at == tick))
                step = self._tick(where_playing(playing & back, logged), starting)
            started = self._seeded_at <= tick
            if self._ticks - tick <= len(sums):  # Format 1 kept none.
                back &= ~started | (checksums(step) == sums[tick - self._ticks])
            if not back.any():
                return back, reason
            done, spent = done + (started & tried).sum(), time.monotonic() - began
            if spent > _SHARE_TO_JUDGE_PACE * limit and spent * work / done > limit:
                return np.zeros_like(back), too_long
        for seen, stored in zip(_evidence(step), _evidence(expected), strict=True):
            back &= (seen == stored).reshape(self.count, -1).all(1)
        return back, too_long if (back == tried).all() else reason

    def _tick(self, actions: np.ndarray, starting: np.ndarray) -> Step:
        seeds = {env: self._seed(env, self._seeded_at.item(env)) for env in starting.tolist()}
        self.in_doubt = True
        env_call(self.backend.send, actions, seeds)
        step = env_call(self.backend.recv)
        self.in_doubt = False
        return step

    def _seed(self, env: int, tick: int) -> int:
        seed_index, index = divmod(env, self.per_seed)
        return derive_seed(self.seeds[seed_index], *self._stream, index, tick)


def _evidence(step: Step) -> list[np.ndarray]:
    masks = [] if step.mask is None else [step.mask]
    return [*step.obs, *masks, step.reward.astype(np.float32), step.ended, step.first]
