"""One ring of experience, and the samplers that choose its rows."""

from dqn.replay.batch import Batch, Rows, Timestep
from dqn.replay.hindsight import Hindsight
from dqn.replay.priorities import Prioritized, Rank
from dqn.replay.reader import Reader
from dqn.replay.ring import Column, Ring
from dqn.replay.samplers import Cadence, Recent, Sampler, Uniform

__all__ = [
    "Batch",
    "Cadence",
    "Column",
    "Hindsight",
    "Prioritized",
    "Rank",
    "Reader",
    "Recent",
    "Ring",
    "Rows",
    "Sampler",
    "Timestep",
    "Uniform",
]
