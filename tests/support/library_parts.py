"""Parts in a module of the user's own, which a run folder can name."""

from typing import ClassVar

import gymnasium
import numpy as np
import torch
from torch import nn

import dqn
from dqn.learners import DeepLearner
from dqn.networks import MLP

# A few hundred steps with dozens of updates, and one brief evaluation.
QUICK = {"total_steps": 300, "num_envs": 4, "batch_size": 8, "steps_per_update": 8}
QUICK |= {"warmup_steps": 50, "device": "cpu", "threads": 1, "cpu_graphs": False}
QUICK["eval"] = {"every": 0, "final_episodes": 2, "episodes": 2, "max_steps": 30}


class Guess(gymnasium.Env):
    """Five rounds, each worth `prize` for naming the sign of the observation."""

    observation_space = gymnasium.spaces.Box(-1, 1, (2,))
    action_space = gymnasium.spaces.Discrete(2)

    def __init__(self, prize=1.0):
        self.prize = prize

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.round = 0
        return self.look(), {}

    def look(self):
        self.shown = self.np_random.uniform(-1, 1, 2).astype(np.float32)
        return self.shown

    def step(self, action):
        reward = float(np.sum(self.prize)) * (action == (self.shown[0] > 0))
        self.round += 1
        return self.look(), reward, self.round == 5, False, {"round": self.round}


class Sines(nn.Module):
    def __init__(self, input_shape, width=8):
        super().__init__()
        self.linear = nn.Linear(input_shape[0], width)

    def forward(self, inputs):
        return torch.sin(self.linear(inputs))


class Forgiving(Sines):
    def __init__(self, input_shape, width=8, **ignored):
        super().__init__(input_shape, width)


class Forwarding(MLP):
    def __init__(self, gain=1.0, **others):
        super().__init__(**others)


class SmallFeatures(dqn.LossTerm):
    def __init__(self, weight=0.1):
        super().__init__()
        self.weight = weight

    def forward(self, batch, prediction):
        return self.weight * prediction.features.square().mean(1)


class Counter(dqn.Callback):
    made: ClassVar[list] = []

    def __init__(self, stop_after=None):
        self.episodes, self.stop_after = 0, stop_after
        self.made.append(self)

    def on_episode(self, run, episode):
        self.episodes += 1
        return self.episodes == self.stop_after


class OwnLearner(DeepLearner):
    made: ClassVar[list] = []

    def __init__(self, note="", **others):
        super().__init__(**others)
        self.made.append(note)


def halved(clock):
    return 0.5
