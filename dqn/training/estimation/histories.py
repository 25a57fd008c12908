"""A log as the critic of an agent with a memory reads it."""

import dataclasses

import numpy as np
import torch
from torch import Tensor

from dqn.acting import QFunction
from dqn.envs.fields import Field
from dqn.replay.logged_sequences import recall
from dqn.training.estimation.transitions import Transitions, Values
from dqn.values import greedy

_LONGEST = 1000  # Steps are taken one by one, so a longer episode is read in parts of this many.


class Histories(Transitions):
    """`data`, in which each observation also holds what `agent` remembers on coming to it."""

    def __init__(self, data: Transitions, agent: QFunction) -> None:
        self._plain, log = data, data.log
        memory = self._read_through(agent)[1]
        widest = np.full(agent.state_size, np.inf)
        fields = *log.spaces.fields, Field(("memory",), "float32", -widest, widest)
        spaces = dataclasses.replace(log.spaces, fields=fields)
        log = dataclasses.replace(log, spaces=spaces, frames=(*log.frames, memory.numpy()))
        super().__init__(log, data.split, data.gamma, data.device, data.check)

    def choices(self, policy: Values, rows: Tensor | None = None) -> Tensor:
        assert isinstance(policy, QFunction)
        chosen = self._read_through(policy)[0]
        return chosen if rows is None else chosen[rows]

    def _read_through(self, agent: QFunction) -> tuple[Tensor, Tensor]:
        """The agent's action on each row [R], and its state before that, [R, S]."""
        data, ring = self._plain, self._plain.ring
        rows, first = torch.arange(ring.size), torch.from_numpy(data.log.first)
        begins = (rows - (rows * first).cummax(0).values) % _LONGEST == 0
        chosen, states = torch.zeros_like(data.action), torch.zeros(ring.size, agent.state_size)
        for rows in data.in_parts(begins.nonzero().squeeze(1)):
            while len(rows):
                values, memory = recall(
                    agent, states[rows].to(data.device), ring, rows, ~first[rows]
                )
                chosen[rows] = greedy(values.q.cpu(), ring.mask(rows))
                goes_on = ~begins[(rows + 1) % ring.size]
                rows = rows[goes_on] + 1
                states[rows] = memory.cpu()[goes_on]
        return chosen, states
