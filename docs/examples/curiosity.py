"""Random network distillation (Burda et al., 2019): a bonus for reaching unfamiliar states."""

from torch import nn

import dqn


def small_network(inputs):
    return nn.Sequential(nn.Linear(inputs, 64), nn.ReLU(), nn.Linear(64, 16))


class Curiosity(dqn.LossTerm):
    """A predictor learns to copy a fixed random network. It errs where it has seldom been."""

    capturable = True

    def __init__(self, input_shape, weight=1.0):
        super().__init__()
        self.weight = weight
        self.fixed = small_network(input_shape[0]).requires_grad_(False)
        self.predictor = small_network(input_shape[0])

    def error(self, inputs):
        return (self.predictor(inputs) - self.fixed(inputs)).square().mean(1)

    def forward(self, batch, prediction):
        return self.error(batch.next_obs)

    def bonus(self, batch):
        return self.weight * self.error(batch.next_obs)


if __name__ == "__main__":
    dqn.train("MountainCar-v0", total_steps=50_000, seeds=3, losses=[Curiosity])
