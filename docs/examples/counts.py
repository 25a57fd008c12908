"""A bonus of weight / √N(s, a), with states hashed to cells (Tang et al., 2017)."""

import torch
from torch import nn

import dqn


class Counts(dqn.LossTerm):
    """A state's cell says on which side of each of some random planes it lies."""

    capturable = True

    def __init__(self, input_shape, num_actions, weight=1.0, planes=16):
        super().__init__()
        self.weight, self.num_actions = weight, num_actions
        self.planes = nn.Linear(input_shape[0], planes).requires_grad_(False)
        self.powers = nn.Buffer(2 ** torch.arange(planes))
        self.visits = nn.Buffer(torch.zeros(2**planes * num_actions))

    def extras(self, decision):
        """Each visit comes here once, in the env's own units."""
        cell = ((self.planes(decision.obs) > 0) * self.powers).sum(1)
        pair = cell * self.num_actions + decision.action
        self.visits.scatter_add_(0, pair, (~decision.last).float())
        return {"pair": pair}

    def bonus(self, batch):
        return self.weight / self.visits[batch.extras["pair"]].clamp(min=1).sqrt()

    def forward(self, batch, prediction):
        return torch.zeros_like(batch.reward)


PARTS = {"losses": [Counts], "n_step": 1}  # A bonus counts once for each n-step return.

if __name__ == "__main__":
    dqn.train("CartPole-v1", total_steps=50_000, seeds=3, **PARTS)
