"""One ring of experience, and the samplers that choose its rows."""

from dqn.replay.priorities import Prioritized, Rank
from dqn.replay.ring import Batch, Ring, Rows, Timestep
from dqn.replay.samplers import Cadence, Recent, Sampler, Uniform

__all__ = [
    "Batch",
    "Cadence",
    "Prioritized",
    "Rank",
    "Recent",
    "Ring",
    "Rows",
    "Sampler",
    "Timestep",
    "Uniform",
]
