"""An env whose episodes vary in length, so that ranks make different numbers of steps."""

import os
import signal
from pathlib import Path

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Discrete


class Guess(gymnasium.Env):
    """Pays for naming the larger of two numbers."""

    observation_space, action_space = Box(0, 1, (2,)), Discrete(2)
    broken = False
    steps_since_a_save = 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.look(), {}

    def look(self):
        self.seen = self.np_random.random(2, np.float32)
        return self.seen

    def step(self, action):
        if Guess.broken:
            raise ConnectionError("the simulator hung up")
        if Path(os.environ.get("KILL_NODE_AFTER", "nothing")).exists():
            Guess.steps_since_a_save += 1
            if Guess.steps_since_a_save == 20:
                os.kill(os.getppid(), signal.SIGKILL)  # this node's torchrun
                os.kill(os.getpid(), signal.SIGKILL)
        right = float(action == self.seen.argmax())
        info = {"rank": int(os.environ.get("RANK", 0)), "unpicklable": lambda: None}
        return self.look(), right, self.np_random.random() < 0.2, False, info
