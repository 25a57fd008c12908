"""Code that runs at the events of training. Logs, evaluation and checkpoints are callbacks too."""

from dqn.training.callbacks.base import Callback

__all__ = ["Callback"]
