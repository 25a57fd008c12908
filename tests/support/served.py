"""Small agents, and what their folders hold."""

import contextlib

from gymnasium.spaces import Box, Discrete

import dqn
from dqn.api.service.journal import FILE, Journal
from dqn.runs.folder import RunFolder

SMALL = {"torso": "linear", "batch_size": 8, "warmup_steps": 8, "cpu_graphs": False}
SMALL |= {"steps_per_update": 6, "lr": 0.002}
POINTS, OFFERS = Box(0, 5, (3,)), Discrete(3)


def agent_in(folder, observations=POINTS, actions=OFFERS, **settings):
    return dqn.Agent(observations, actions, folder, **SMALL | {"background": False} | settings)


def events_in(folder):
    with contextlib.closing(Journal(folder / FILE)) as journal:
        return list(journal.events())


def ring_in(folder):
    """The columns of the saved replay, as lists."""
    rows = RunFolder(folder).load_checkpoint()["loop"]["learner"]["ring"]["rows"]
    return {name: column.tolist() for name, column in rows.items()}


def transitions_in(folder):
    """Each one's observation, action, reward, discount and next observation."""
    ring = ring_in(folder)
    seen, later = ring["frames0"], (ring[name][1:] for name in ("reward", "discount", "frames0"))
    rows = zip(ring["last"], seen, ring["action"], *later, strict=False)
    return [tuple(row) for last, *row in rows if not last]
