"""Periodic resets (Nikishin et al., 2022): the last layers start afresh, and the replay stays."""

from torch import nn

import dqn


class Resets(dqn.Callback):
    def __init__(self, every=1000):
        self.every = every

    def on_update(self, run):
        if run.updates % self.every:
            return
        for network in run.learner.network.members():  # one for each seed
            layers = [layer for layer in network.modules() if isinstance(layer, nn.Linear)]
            for layer in layers[-2:]:
                layer.reset_parameters()


if __name__ == "__main__":
    dqn.train("CartPole-v1", total_steps=20_000, seeds=3, callbacks=[Resets()])
