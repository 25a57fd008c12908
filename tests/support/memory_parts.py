"""Small envs that need a memory, and a cell of a user's own."""

import gymnasium
import numpy as np
import torch
from gymnasium.spaces import Box, Discrete

import dqn
from dqn.networks import Cell


class Noise(gymnasium.Env):
    """Random observations and rewards, in episodes of 1 to 11 steps that end in either way."""

    observation_space, action_space = Box(-np.inf, np.inf, (3,)), Discrete(3)
    metadata = {"render_modes": ["rgb_array"], "render_fps": 10}  # noqa: RUF012

    def __init__(self, masked=False, render_mode=None):
        self.masked, self.render_mode = masked, render_mode

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.left = self.np_random.integers(1, 12)
        return self._shown()

    def step(self, action):
        self.left -= 1
        (obs, info), dies = self._shown(), self.np_random.random() < 0.5
        reward = 2 * self.np_random.normal() + int(action)
        return obs, reward, self.left == 0 and dies, self.left == 0 and not dies, info

    def _shown(self):
        mask = np.arange(3) != self.np_random.integers(3)
        info = {"action_mask": mask} if self.masked else {}
        return self.np_random.normal(size=3).astype(np.float32), info

    def render(self):
        return np.zeros((8, 8, 3), np.uint8)


class Cue(gymnasium.Env):
    """Shows a cue at its second step, and pays 1 for naming it four steps later."""

    observation_space, action_space = Discrete(4), Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cue, self.time = int(self.np_random.integers(2)), 0
        return 2, {}

    def step(self, action):
        self.time += 1
        ended = self.time == 6
        obs = {1: self.cue, 5: 3}.get(self.time, 2)
        return obs, float(ended and action == self.cue), ended, False, {}


class Bandit(gymnasium.Env):
    """One of two arms pays in each episode of 3 steps. Only the rewards tell which."""

    observation_space, action_space = Discrete(1), Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.arm, self.time = int(self.np_random.integers(2)), 0
        return 0, {}

    def step(self, action):
        self.time += 1
        return 0, float(action == self.arm), self.time == 3, False, {}


class LSTM(Cell):
    capturable = True

    def __init__(self, inputs, size=32):
        super().__init__(state_size=2 * size)
        self.cell = torch.nn.LSTMCell(inputs, size)

    def forward(self, inputs, state):
        hidden, cell = self.cell(inputs, state.chunk(2, 1))
        return hidden, torch.cat([hidden, cell], 1)


class Elman(Cell):
    def __init__(self, inputs):
        super().__init__(state_size=5)
        self.layer = torch.nn.Linear(inputs + 5, 5)

    def forward(self, inputs, state):
        state = self.layer(torch.cat([inputs, state], 1)).tanh()
        return state, state


class Forgetful(Elman):
    def forward(self, inputs, state):
        return super().forward(inputs, state)[0]


class NextObservation(dqn.LossTerm):
    capturable = True

    def __init__(self, features, input_shape):
        super().__init__()
        self.guess = torch.nn.Linear(features, input_shape[0])

    def forward(self, batch, prediction):
        return (self.guess(prediction.features) - batch.next_obs).square().mean(1)

    def bonus(self, batch):
        return (batch.next_obs - batch.obs).abs().mean(1) / 100
