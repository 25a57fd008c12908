"""A regulariser: a penalty on the size of the torso's features."""

import dqn


class SmallFeatures(dqn.LossTerm):
    capturable = True  # Only tensor operations run here, so the update may become a graph.

    def __init__(self, weight=0.1):
        super().__init__()
        self.weight = weight

    def forward(self, batch, prediction):
        return self.weight * prediction.features.square().mean(1)


if __name__ == "__main__":
    dqn.train("CartPole-v1", total_steps=20_000, seeds=3, losses=[SmallFeatures])
