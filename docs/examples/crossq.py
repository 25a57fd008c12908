"""CrossQ (Bhatt et al., 2024): batch norm takes the place of the target network."""

import torch
from torch import nn

import dqn
from dqn.learners import DeepLearner
from dqn.values import greedy


class Normed(nn.Sequential):
    capturable = True

    def __init__(self, input_shape, width=128):
        super().__init__()
        for inputs in (input_shape[0], width):
            self.extend([nn.Linear(inputs, width), nn.BatchNorm1d(width, momentum=0.01), nn.ReLU()])


class CrossQ(DeepLearner):
    """Each pass takes `obs` and `next_obs` together, so that both get the same statistics."""

    capturable = True

    def together(self, batch):
        # Row by row, since a batch holds one seed's rows after another's.
        pairs = torch.stack([batch.obs, batch.next_obs], 1).flatten(0, 1)
        return super().predict(batch._replace(obs=pairs))

    def predict(self, batch):
        values, features = self.together(batch)
        return values[0::2], None if features is None else features[0::2]

    def learn(self, batch, weights):
        with torch.no_grad():
            values = self.together(batch)[0][1::2]
        best = values.atoms_of(greedy(values.q, batch.next_mask))
        return self.fit(batch, best.backed_up(batch.reward, batch.discount), weights)


PARTS = {"learner": CrossQ, "torso": Normed, "target": "online"}

if __name__ == "__main__":
    dqn.train("CartPole-v1", total_steps=50_000, seeds=3, **PARTS)
