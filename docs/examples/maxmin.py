"""Maxmin Q-learning (Lan et al., 2020): the least of several estimates is seldom too large."""

import torch
from torch import nn

import dqn
from dqn.networks import Head
from dqn.values import Atoms


def layers(inputs, width):
    return nn.Sequential(nn.Linear(inputs, width), nn.ReLU(), nn.Linear(width, width), nn.ReLU())


class Maxmin(Head):
    """Acting and targets use the least of the members. They share only the last, linear layer."""

    capturable = True

    def __init__(self, features, readout, scale_values, members=3, width=64):
        super().__init__(width, readout, pop_art=scale_values)
        self.members = nn.ModuleList(layers(features, width) for _ in range(members))

    def forward(self, features):
        """One output for each action and member."""
        return super().forward(torch.stack([member(features) for member in self.members], 1))

    def atoms(self, outputs):
        return Atoms(outputs.amin(-1, keepdim=True))

    def loss(self, outputs, target):
        """Each row trains one member, so that their errors differ."""
        member = torch.randint(len(self.members), (len(outputs), 1), device=outputs.device)
        return (outputs.gather(1, member).squeeze(1) - target.mean()).square() / 2


PARTS = {"head": Maxmin, "torso": "linear", "target": "network"}

if __name__ == "__main__":
    dqn.train("CartPole-v1", total_steps=50_000, seeds=3, **PARTS)
