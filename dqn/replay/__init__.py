"""Stored experience: one ring, a sampler that chooses its rows, and a reader that makes batches."""

from dqn.replay.batch import Batch, Window
from dqn.replay.hindsight import Hindsight
from dqn.replay.reader import Needs, Reader, Transform
from dqn.replay.replay import Replay
from dqn.replay.sampling.priorities import Prioritized, Rank
from dqn.replay.sampling.samplers import Cadence, Recent, Sampler, Uniform
from dqn.replay.steps import Steps
from dqn.replay.storage.ring import Ring, Rows

__all__ = [
    "Batch",
    "Cadence",
    "Hindsight",
    "Needs",
    "Prioritized",
    "Rank",
    "Reader",
    "Recent",
    "Replay",
    "Ring",
    "Rows",
    "Sampler",
    "Steps",
    "Transform",
    "Uniform",
    "Window",
]
