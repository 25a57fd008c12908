"""Atari games on ale-py's threaded vector env."""

import copy
import math
import os
import re
from typing import Annotated, Literal

import numpy as np
from ale_py import Action, ALEInterface, LoggerMode, roms
from ale_py.vector_env import AtariVectorEnv
from gymnasium.spaces import Box
from pydantic import Field

from dqn.common.checks import Count, CountOrZero, checked
from dqn.common.errors import UserError, suggestion
from dqn.common.hardware import usable_cores
from dqn.envs.actions import Actions
from dqn.envs.backend import Backend, EnvSpec, Step
from dqn.envs.fields import fields_of
from dqn.envs.spaces import Spaces
from dqn.envs.stepping.workers import WorkerBackend

FRAME_SKIP = 4
FRAME_STACK = 4
PICTURE = (210, 160)
MAX_FRAMES = 2**30  # the emulator counts them in 32 bits

# Making an emulator takes as long as workers add to so many ticks.
_TICKS_PER_EMULATOR = 150
_LEAST_FOR_WORKERS, _MOST_WORKERS = 32, 4
_AHEAD: dict[tuple[object, ...], WorkerBackend] = {}


def rom_name(game: str) -> str:
    """`ms_pacman`, from that or from `MsPacman`, `ALE/MsPacman-v5`, `MsPacmanNoFrameskip-v4`."""
    names = {name.replace("_", ""): name for name in roms.get_all_rom_ids()}
    bare = re.sub(r"^ale/|(noframeskip|deterministic)?-v\d+$|[-_ ]", "", game.strip().lower())
    if bare not in names:
        raise UserError(f"unknown Atari game {game!r}.{suggestion(bare, names.values())}")
    return names[bare]


class AtariEnv(EnvSpec):
    """`sticky` repeats the last action with probability 0.25 and plays whole games.

    `classic` starts with up to 30 no-ops, and a lost life is terminal for the learner.
    `terminal_on_life_loss` makes it so under `sticky` too. Scores are always of whole games.

    A seeded reset takes as long as 200 steps, so an env gets one only at its first ending after
    `reseed_after` steps. A resume plays the steps since then again.

    `noop_max` replaces the protocol's number of no-ops. With `auto_fire`, FIRE takes the place of
    the first action of each life, in games that have it.

    Making an emulator takes as long as a seeded reset, and holds up all of Python. With `workers`,
    so many processes make them side by side, and then share the `threads`. `auto` has them where
    they save more at the start than they cost at each step.
    """

    max_episode_steps: int
    shows_progress = runs_on_a_thread = True
    reset_steps = 200

    @checked
    def __init__(
        self,
        game: str = "pong",
        protocol: Literal["sticky", "classic"] = "sticky",
        full_action_space: bool = False,
        max_episode_steps: Count = 27_000,
        screen_size: Annotated[int, Field(ge=8, le=210)] = 84,
        threads: CountOrZero = 0,
        reseed_after: Count = 10_000,
        terminal_on_life_loss: bool = False,
        noop_max: Annotated[int, Field(ge=0, le=1000)] | None = None,
        auto_fire: bool = False,
        workers: CountOrZero | Literal["auto"] = 0,
    ) -> None:
        self.game, self.protocol = rom_name(game), protocol
        self.name = f"ALE/{self.game}"
        self.terminal_on_life_loss = terminal_on_life_loss or protocol == "classic"
        self.full_action_space, self.max_episode_steps = full_action_space, max_episode_steps
        self.screen_size, self.screen = screen_size, (screen_size, screen_size)
        self.threads, self.workers, self.reseed_after = threads, workers, reseed_after
        usual_noops = 30 if protocol == "classic" else 0
        self.noop_max, self.auto_fire = usual_noops if noop_max is None else noop_max, auto_fire
        self._recipe = type(self), repr(vars(self))  # What a run sets later changes no game.

    def make(self, count: int) -> Backend:
        started = _AHEAD.pop((self._recipe, count), None) or self._start_workers(count)
        return started.ready() if started else AtariBackend(self, count)

    def make_ahead(self, count: int) -> None:
        """Have any workers start now. The next `make(count)` of an equal spec takes them over."""
        if started := self._start_workers(count):
            _AHEAD[self._recipe, count] = started

    def _workers(self, count: int) -> int:
        if self.workers != "auto":
            return min(self.workers, count)
        ticks = self.planned_steps / count
        pays = count >= _LEAST_FOR_WORKERS and ticks < _TICKS_PER_EMULATOR * count
        return min(_MOST_WORKERS, usable_cores()) if pays and os.name == "posix" else 0

    def _start_workers(self, count: int) -> WorkerBackend | None:
        if not (workers := self._workers(count)):
            return None
        share = copy.copy(self)
        share.threads = math.ceil((self.threads or usable_cores()) / workers)
        return WorkerBackend(self.name, share._make_part, count, workers)

    def _make_part(self, envs: range) -> Backend:
        return AtariBackend(self, len(envs))

    def make_rendered(self) -> "RenderedAtariBackend":
        return RenderedAtariBackend(self)


def _emulator(spec: AtariEnv, count: int, for_people: bool = False) -> AtariVectorEnv:
    ALEInterface.setLoggerMode(LoggerMode.Error)
    # The emulator ends the process, rather than raising, on a ROM it has no rules for.
    rom = roms.get_rom_path(spec.game)
    if rom is None or ALEInterface.isSupportedROM(rom) is None:
        raise UserError(f"the emulator cannot play {spec.game!r} as a one-player game.")
    classic = spec.protocol == "classic"
    height, width = PICTURE if for_people else spec.screen
    return AtariVectorEnv(
        spec.game,
        count,
        num_threads=min(spec.threads or usable_cores(), count),
        max_num_frames_per_episode=min(spec.max_episode_steps * FRAME_SKIP, MAX_FRAMES),
        repeat_action_probability=0.0 if classic else 0.25,
        noop_max=spec.noop_max,
        full_action_space=spec.full_action_space,
        img_height=height,
        img_width=width,
        grayscale=not for_people,
        frameskip=FRAME_SKIP,
        maxpool=True,
        stack_num=1,  # the ring stores each frame once
        reward_clipping=False,
        use_fire_reset=False,
        # One of these restarts the game and the other skips the reset, so we count lives.
        episodic_life=False,
        life_loss_info=False,
    )


class AtariBackend:
    def __init__(self, spec: AtariEnv, count: int, for_people: bool = False) -> None:
        self.count, self.reseed_after = count, spec.reseed_after
        self._counts_lives = spec.terminal_on_life_loss
        self.emulator = _emulator(spec, count, for_people)
        fields = tuple(fields_of(Box(0, 255, spec.screen, np.uint8)))
        self.spaces = Spaces(fields, Actions.of(self.emulator.single_action_space), FRAME_STACK)
        self._lives = np.zeros(count, np.int32)
        self._ended = np.zeros(count, bool)
        self._seeds: dict[int, int] = {}
        keys = self.emulator.ale.get_action_set()
        self._fire = keys.index(Action.FIRE) if spec.auto_fire and Action.FIRE in keys else None
        self._new_life = np.zeros(count, bool)

    def send(self, actions: np.ndarray, seeds: dict[int, int]) -> None:
        self._seeds = seeds
        if self._fire is not None:
            actions = np.where(self._new_life, self._fire, actions)
        if len(seeds) < self.count:
            self.emulator.send(np.maximum(actions, 0, dtype=np.int64))

    def recv(self) -> Step:
        if len(self._seeds) < self.count:
            frames, reward, terminated, truncated, info = self.emulator.recv()
        else:
            reward, (terminated, truncated) = np.zeros(self.count), np.zeros((2, self.count), bool)
        first = self._ended
        if self._seeds:
            seeded = np.isin(np.arange(self.count), list(self._seeds))
            seeds = np.array([self._seeds[env] for env in sorted(self._seeds)])
            frames, info = self.emulator.reset(seed=seeds, options={"reset_mask": seeded})
            first = first | seeded
        playing = ~first
        life_lost = (info["lives"] < self._lives) & playing & self._counts_lives
        step = Step(
            [frames[:, 0]],
            np.where(playing, reward, 0.0),
            terminated & playing,
            truncated & playing,
            first,
            life_lost,
        )
        if self._fire is not None:
            self._new_life = first | (info["lives"] < self._lives)
        self._lives, self._ended = info["lives"], step.ended
        if ended := self._ended.nonzero()[0].tolist():
            step.infos = {env: {"lives": self._lives.item(env)} for env in ended}
        return step

    def close(self) -> None:
        # Its threads and memory go only with the object, and one left at exit is called a leak.
        vars(self).pop("emulator", None)


class RenderedAtariBackend(AtariBackend):
    """The vector env cannot render, so a second one plays along and keeps the colours."""

    def __init__(self, spec: AtariEnv) -> None:
        super().__init__(spec, 1)
        self._in_colour = AtariBackend(spec, 1, for_people=True)
        self.fps = 60 / FRAME_SKIP
        self.action_names = [action.name.lower() for action in self.emulator.ale.get_action_set()]
        self._picture = np.zeros((*PICTURE, 3), np.uint8)

    def send(self, actions: np.ndarray, seeds: dict[int, int]) -> None:
        super().send(actions, seeds)
        self._in_colour.send(actions, seeds)

    def recv(self) -> Step:
        self._picture = self._in_colour.recv().obs[0][0]
        return super().recv()

    def render(self) -> np.ndarray:
        return self._picture

    def close(self) -> None:
        super().close()
        self._in_colour.close()
