"""Envs that fail on cue, never end, or exist only once. Workers import this, so it has no torch."""

import ctypes
import os
import signal
import time
from pathlib import Path

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Discrete


class Guess(gymnasium.Env):
    """Pays `prize` for naming the larger of two numbers, and ends after `length` steps."""

    observation_space, action_space = Box(0, 1, (2,)), Discrete(2)
    steps = 0  # of all instances in this process

    def __init__(self, length=7, prize=1.0):
        self.length, self.prize = length, prize

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.count = 0
        return self.look(), {}

    def look(self):
        self.seen = self.np_random.random(2, np.float32)
        return self.seen

    def step(self, action):
        Guess.steps += 1
        self.count += 1
        right = bool(action == self.seen.argmax())
        info = {"is_success": np.bool_(self.prize > 1), "count": self.count, "note": "text"}
        return self.look(), self.prize * right, self.count == self.length, False, info


class Fragile(Guess):
    """Does what the file `cue` says, once that exists."""

    def __init__(self, cue):
        super().__init__()
        self.cue = Path(cue)
        if self.cue.exists() and self.cue.read_text() == "refuse":
            raise ConnectionError("no licence is left")

    def step(self, action):
        observation, reward, *rest = super().step(action)
        fault = self.cue.read_text() if self.cue.exists() else None
        if fault == "raise":
            raise ConnectionError("the simulator hung up")
        if fault == "die":
            os.kill(os.getpid(), signal.SIGKILL)
        if fault in ("sleep", "stick in C", "retry"):
            self.cue.with_suffix(".hung").touch()
            _hang(fault)
        observation = {"nan": np.float32([0, np.nan]), "shape": np.zeros(3)}.get(fault, observation)
        return observation, np.nan if fault == "reward" else reward, *rest


def _hang(how):
    if how == "stick in C":  # A second lock of a mutex never returns, whatever signal comes.
        mutex = ctypes.create_string_buffer(128)
        for _ in range(2):
            ctypes.CDLL(None).pthread_mutex_lock(mutex)
    while True:
        try:
            time.sleep(1000)
        except BaseException:
            if how != "retry":
                raise


class Rig(Guess):
    """A second instance is refused while the first is open."""

    in_use = False

    def __init__(self, length=7):
        super().__init__(length)
        if Rig.in_use:
            raise OSError("the rig is already in use")
        Rig.in_use = True

    def close(self):
        Rig.in_use = False


class Wide(Guess):
    observation_space = Box(0, 1, (3,))

    def look(self):
        return np.append(super().look(), np.float32(0))


class Screen(gymnasium.Env):
    """Its pictures are black, or noise that does not compress."""

    observation_space = gymnasium.spaces.Box(0, 255, (16, 16, 3), np.uint8)
    action_space = gymnasium.spaces.Discrete(2)

    def __init__(self, shades):
        self.shades = shades

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.step(0)[0], {}

    def step(self, action):
        return self.np_random.integers(self.shades, size=(16, 16, 3), dtype=np.uint8), 0, 0, 0, {}


class Remote(Fragile):
    """Once its simulator has gone, it cannot be closed either."""

    def close(self):
        if self.cue.exists():
            raise BrokenPipeError("nobody is there to hear of it")


class Homely(Guess):
    """Works in a folder of its own."""

    def __init__(self, home):
        super().__init__()
        os.chdir(home)
