"""Envs written as people write them. Workers import this too."""

import fcntl
import os
import random
import subprocess
import sys
import time
from pathlib import Path

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple


class Jobs(gymnasium.Env):
    """Take each of 4 jobs once, for 1 each. A taken job costs 10. Masks are in `places`."""

    action_space = Discrete(4)

    def __init__(self, places=("method",)):
        self.places = places
        self.observation_space = Box(0, 1, (4,))
        if "observation" in places:
            self.observation_space = Dict(free=Box(0, 1, (4,)), action_mask=MultiBinary(4))
        if "method" in places:
            self.action_masks = self.legal

    def legal(self):
        assert self.free.any(), "asked for a mask after the end"
        return self.free

    def look(self):
        seen = np.float32(self.free)
        if "observation" in self.places:
            seen = {"free": seen, "action_mask": np.int8(self.free)}
        return seen, {"action_mask": self.free} if "info" in self.places else {}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.free = np.ones(4, bool)
        return self.look()

    def step(self, job):
        legal, self.free[job] = bool(self.free[job]), False
        seen, info = self.look()
        return seen, 1.0 if legal else -10.0, not (legal and self.free.any()), False, info


class Dials(gymnasium.Env):
    """One setting of each dial is barred, and costs 1. `form` is how the mask is given."""

    def __init__(self, sizes=(2, 2), form="joined"):
        self.action_space, self.form = MultiDiscrete(sizes), form
        self.observation_space = Box(0, 1, (2,))
        masks = {"inside": MultiBinary(sum(sizes)), "parts": Tuple(map(MultiBinary, sizes))}
        if form in masks:
            self.observation_space = Dict(noise=Box(0, 1, (2,)), action_mask=masks[form])

    def look(self):
        self.masks = [np.arange(n) != self.np_random.integers(n) for n in self.action_space.nvec]
        noise, joined = self.np_random.random(2, np.float32), np.concatenate(self.masks)
        if self.form in ("inside", "parts"):
            mask = joined if self.form == "inside" else tuple(self.masks)
            return {"noise": noise, "action_mask": mask}, {}
        pairs = np.outer(*self.masks).ravel()
        forms = {"joined": joined, "combinations": pairs, "tuple": tuple(self.masks)}
        return noise, {"action_mask": forms[self.form]}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.look()

    def step(self, action):
        cost = sum(not mask[choice] for mask, choice in zip(self.masks, action, strict=True))
        seen, info = self.look()
        return seen, -float(cost), self.np_random.random() < 0.2, False, info


class Count(gymnasium.Env):
    """Shows (steps so far, a draw), for episodes of 2 to 4 steps. The reward is the step's number.

    It forbids the action `steps % 3`, and refuses to be stepped after its end.
    """

    observation_space, action_space = Box(0, 9, (2,)), Discrete(3)
    closed = False

    def look(self):
        self.mask = np.arange(3) != self.state["steps"] % 3
        seen = np.float32([self.state["steps"], self.draw()])
        return seen, {"action_mask": self.mask, "steps": self.state["steps"]}

    def draw(self):
        return self.np_random.random()

    def begin(self):
        self.state = {"steps": 0}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.begin()
        self.length, self.over = 2 + int(3 * self.draw()), False
        return self.look()

    def step(self, action):
        assert self.mask[action] and not self.over and not self.closed
        self.state["steps"] += 1
        steps = self.state["steps"]
        self.over = steps >= self.length
        seen, info = self.look()
        return seen, float(steps), self.over and steps < 4, self.over and steps >= 4, info

    def close(self):
        self.closed = True


SIMULATOR = {}


class Entangled(Count):
    """Every instance in a process counts in one place."""

    def begin(self):
        self.state = SIMULATOR
        self.state["steps"] = 0


class OnOneFile(gymnasium.Env):
    """Every instance on the machine counts in one file."""

    observation_space, action_space = Box(0, 999, (1,)), Discrete(2)

    def __init__(self, file):
        self.file = Path(file)

    def reset(self, *, seed=None, options=None):
        self.file.write_text("0")
        return np.float32([0]), {}

    def step(self, action):
        steps = int(self.file.read_text()) + 1
        self.file.write_text(str(steps))
        return np.float32([steps]), 1.0, steps >= 5, False, {}


class Rig(Count):
    """Holds the lock `folder/env_index` until it is closed, as an env holds a port."""

    def __init__(self, folder, env_index=0):
        self.index, self.lock = env_index, (Path(folder) / str(env_index)).open("w")
        try:
            fcntl.flock(self.lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError:
            self.lock.close()
            raise OSError("the port is taken") from None

    def look(self):
        seen, info = super().look()
        return seen, info | {"index": self.index}

    def close(self):
        self.lock.close()


def only_rig(folder):
    return Rig(folder)


class Careless(Count):
    """Draws from a global generator, in its constructor too. `reseeds` as many a `reset` does."""

    def __init__(self, generator="np.random", reseeds=False):
        self.generator, self.reseeds = generator, reseeds
        self.offset = self.draw_globally()

    def draw_globally(self):
        if self.generator == "torch":
            import torch

            return torch.rand(()).item()
        return np.random.normal() % 1 if self.generator == "np.random" else random.random()

    def draw(self):
        return (self.offset + self.draw_globally()) % 1

    def reset(self, *, seed=None, options=None):
        if self.reseeds:
            np.random.seed(seed)
        return super().reset(seed=seed)


class Noisy(Count):
    def draw(self):
        return os.urandom(1)[0] / 256


class Stuck(gymnasium.Env):
    """Starts a helper program, and hangs at step `at` of an episode."""

    observation_space, action_space = Discrete(1), Discrete(2)

    def __init__(self, at, note):
        self.at, self.note = at, Path(note)

    def reset(self, *, seed=None, options=None):
        self.steps = 0
        return 0, {}

    def step(self, action):
        self.steps += 1
        if self.steps == self.at:
            helper = subprocess.Popen([sys.executable, "-S", "-c", "import time; time.sleep(600)"])
            self.note.with_suffix(".new").write_text(str(helper.pid))
            self.note.with_suffix(".new").rename(self.note)
            time.sleep(600)
        return 0, 0.0, False, False, {}
