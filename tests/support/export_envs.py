"""Small envs with awkward spaces, for export and video."""

import gymnasium
import numpy as np
from gymnasium import spaces


class Mixed(gymnasium.Env):
    """Observations of every kind; MultiDiscrete actions that start off zero, with masks."""

    def __init__(self, discrete=False):
        parts = {"label": spaces.Discrete(5, start=2), "flags": spaces.MultiBinary(3)}
        if not discrete:
            parts |= {
                "image": spaces.Box(0, 255, (8, 8, 3), np.uint8),
                "x": spaces.Box(-3, 5, (2,)),
            }
        self.observation_space = spaces.Dict(parts)
        self.action_space = spaces.MultiDiscrete([2, 3], start=[-1, 4])

    def _show(self):
        mask = self.np_random.random(6) < 0.5
        mask[self.np_random.integers(6)] = True
        return self.observation_space.sample(), {"action_mask": mask}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.observation_space.seed(int(self.np_random.integers(1000)))
        return self._show()

    def step(self, action):
        obs, info = self._show()
        return obs, self.np_random.normal(), self.np_random.random() < 0.2, False, info


class Levers(gymnasium.Env):
    """Two levers, of 2 and 3 positions, with one position each left open. `place` has the mask."""

    action_space = spaces.MultiDiscrete([2, 3])

    def __init__(self, place):
        self.place, parts = place, {"x": spaces.Box(0, 1, (2,))}
        if place == "joined":
            parts["action_mask"] = spaces.MultiBinary(5)
        if place == "tuple":
            parts["action_mask"] = spaces.Tuple([spaces.MultiBinary(2), spaces.MultiBinary(3)])
        self.observation_space = spaces.Dict(parts)

    def action_masks(self):
        return np.concatenate([np.arange(2) == self.open[0], np.arange(3) == self.open[1]])

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.open = self.np_random.integers([2, 3])
        obs, mask = {"x": self.np_random.random(2, np.float32)}, np.int8(self.action_masks())
        if self.place != "method":
            obs["action_mask"] = mask if self.place == "joined" else (mask[:2], mask[2:])
        return obs, {}

    def step(self, action):
        return self.reset()[0], 0.0, False, False, {}


class Counting(gymnasium.Env):
    """Three steps, each of which shows in the observation and as a shade of grey."""

    observation_space = spaces.Discrete(4)
    action_space = spaces.Discrete(2)

    def __init__(self, render_mode=None, breaks=False):
        self.render_mode, self.breaks = render_mode, breaks

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.count = 0
        return 0, {}

    def step(self, action):
        self.count += 1
        return self.count, 1.0, self.count == 3, False, {}

    def render(self):
        if self.breaks and self.count == 2:
            raise RuntimeError("no ink")
        return np.full((11, 7, 3), 60 * self.count, np.uint8)
