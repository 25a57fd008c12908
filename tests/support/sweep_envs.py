"""An env whose `kind` makes a job of a sweep misbehave. It imports no torch."""

import os
import signal
from pathlib import Path

import gymnasium
import numpy as np


class Troubled(gymnasium.Env):
    observation_space = gymnasium.spaces.Box(0, 1, (1,))
    action_space = gymnasium.spaces.Discrete(2)

    def __init__(self, kind="plain", pay=1.0):
        self.kind, self.pay, self.steps = kind, pay, 0
        Path(f"cores_{kind}").write_text(os.environ.get("DQN_CORES", ""))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.steps += 1
        if self.kind == "raises":
            raise RuntimeError("the env broke")
        if self.kind == "dies":
            os.kill(os.getpid(), signal.SIGKILL)
        # The file holds a process id and a signal, and is used up. The run must have begun.
        due = self.kind == "signals" and self.steps % 40 == 0 and Path("signal").exists()
        if due and any(Path().glob("**/*signals*/episodes.csv")):
            process, number = map(int, Path("signal").read_text().split())
            Path("signal").unlink()
            os.kill(process, number)
            if process != os.getpid():
                signal.pause()  # until the supervisor passes the request on
        return np.zeros(1, np.float32), self.pay, True, False, {}
