"""Periodic resets (Nikishin et al., 2022): the last layers start afresh, and the replay stays."""

import dqn


class Resets(dqn.Callback):
    def __init__(self, every=1000):
        self.every = every

    def on_update(self, run):
        if run.updates % self.every == 0:
            run.learner.reset_layers("head")  # in every seed, and in its target network


if __name__ == "__main__":
    dqn.train("CartPole-v1", total_steps=20_000, seeds=3, callbacks=[Resets()])
