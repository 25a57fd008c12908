"""Critics of logs whose columns have too many labels to be one-hot."""

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete
from harness import log_of

from dqn.data import LoggedEpisode
from dqn.data.holdout import Split
from dqn.envs import Spaces
from dqn.envs.actions import Actions
from dqn.envs.fields import fields_of
from dqn.networks.embedding import preparation
from dqn.training.estimation.regression import fit_critic
from dqn.training.estimation.transitions import Transitions, rows_of


def spaces_of(observations, frame_stack=1):
    return Spaces(tuple(fields_of(observations)), Actions.of(Discrete(2)), frame_stack)


def test_each_wide_label_of_each_frame_has_a_place_of_its_own():
    labels = MultiDiscrete([2, 1000, 600], start=[0, 5, 0])
    encoder, scale, shape = preparation(spaces_of(Dict(a=Box(0, 9, (1,)), b=labels), 2))
    # The older frame is the zeros before an episode's start.
    inputs = encoder((torch.tensor([[[0.0], [7.0]]]), torch.tensor([[[0, 0, 0], [1, 1004, 3]]])))
    numbers, places = [0, 7, *[1, 0, 1, 1], *[0, 1, 1, 1]], [0, 1000, 1600 + 999, 2600 + 3]
    assert inputs.tolist() == [numbers + places]
    assert scale(inputs).shape == (1, *shape) == (1, 10 + 4 * 16)


@pytest.mark.parametrize("steps", [1, 2])
def test_a_critic_learns_the_worth_of_each_label(steps):
    generator = np.random.default_rng(0)
    worth = generator.normal(size=600)
    episodes = [
        LoggedEpisode([np.full(steps + 1, shop)], np.zeros(steps, int), [worth[shop]] * steps, True)
        for shop in generator.integers(600, size=6000)
    ]
    log = log_of(spaces_of(Discrete(600)), episodes)
    data = Transitions(log, Split.unseen(log), 1.0, torch.device("cpu"))
    critic = fit_critic(data, data.action, ~log.last, updates=200, seed=0)
    rows = rows_of(log.first)
    found = data.read(critic, rows, data.action[rows]).value.numpy()
    assert np.corrcoef(found, worth[log.frames[0][rows].ravel()])[0, 1] > 0.95
