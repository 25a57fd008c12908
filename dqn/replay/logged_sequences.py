"""Sequences from a log, for an agent with a memory.

A log holds no states of the agent. So the agent reads the log from time to time, as if it had
played it, and the states that it gets take their place.
"""

import dataclasses
import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from dqn.acting import QFunction, State
from dqn.data import Log
from dqn.replay.logged import Logged
from dqn.replay.reader import Reader
from dqn.replay.sampling.by_sequence import sequence_priorities
from dqn.replay.sampling.samplers import Cadence
from dqn.replay.sequences import SequenceReader
from dqn.replay.storage.ring import Ring
from dqn.schedules import Clock
from dqn.values import ActionValues

_FEWEST_UPDATES = 100  # between two readings, each of which takes the steps one by one
_BYTES_AT_ONCE = 2**22


def recall(
    agent: QFunction, memory: Tensor, ring: Ring, rows: Tensor, told: Tensor
) -> tuple[ActionValues, Tensor]:
    """One step of `agent` along a log, whose actions it is taken to have chosen.

    Args:
        agent: One with a memory.
        memory: Its state before the step, [B, S]. It comes back blank where an episode ends.
        ring: The log.
        rows: The observations, [B].
        told: Whether the agent gets their rewards, [B].

    Returns:
        The values on `rows`, and the next state.
    """
    reward, discount, action, last = (
        ring.take(name, rows).to(memory.device) for name in ("reward", "discount", "action", "last")
    )
    stacks = tuple(stack.to(memory.device) for stack in ring.stacks(rows))
    reward = reward.where(told.to(memory.device), torch.nan)
    state = agent.turned(State((), memory), discount)
    values, state = agent.see(state, stacks, reward, torch.zeros_like(last))
    after = agent.taking(state, action).memory
    assert after is not None
    return values, after * ~last.unsqueeze(1)


class LoggedSequenceReader(SequenceReader):
    """Reads a log's sequences, from states that `refresh` works out. Each seed has its own.

    Args:
        agent: Gives the Q-function in training, as it is by now.
        arguments: As for `SequenceReader`.
    """

    def __init__(self, agent: Callable[[], QFunction], *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self._agent = agent
        self.refreshed = nn.Buffer(torch.tensor(0))  # how many times it has been due

    def note_log(self, log: Log) -> dict[str, Tensor]:
        # As in play, the memory is told the rewards of every second episode.
        first = torch.from_numpy(log.first).to(self.ring.device)
        return super().note_log(log) | {"known": (first.cumsum(0) % 2 == 0) & ~first}

    def states_at(self, rows: Tensor) -> Tensor:
        seeds = self.ring.members
        seed = torch.arange(len(rows), device=rows.device) // (len(rows) // seeds)
        return self.states.flatten(0, 1).index_select(0, rows // self.length * seeds + seed)

    @torch.no_grad()
    def refresh(self) -> None:
        """Run every sequence from its stored state, and store its last state as the next one's.

        All run at once, so what is remembered reaches one sequence further each time.
        """
        agent, ring = self._agent(), self.ring
        device, seeds = next(agent.network.parameters()).device, ring.members
        row_bytes = sum(stack.nbytes for stack in ring.stacks(ring.ticks.view(1) - 1)) * seeds
        numbers = torch.arange((ring.size - 1) // self.length, device=ring.device)
        for part in numbers.split(max(1, _BYTES_AT_ONCE // row_bytes)) if len(numbers) else ():
            starts = part.repeat(seeds) * self.length
            memory = self.states_at(starts).to(device)
            for rows in ring.around(starts, 0, self.length).T:
                memory = recall(agent, memory, ring, rows, ring.take("known", rows))[1]
            self.states[part + 1] = memory.to(ring.device).unflatten(0, (seeds, -1)).transpose(0, 1)


class LoggedSequences(Logged):
    """Lets any sampler draw a log's sequences, each of which it knows by its first learnt row."""

    def plan_reading(self, cadence: Cadence, envs: int, reader: Reader) -> int:
        assert isinstance(reader, LoggedSequenceReader)
        self.length, self.burn_in = reader.length, reader.burn_in
        self._reader = lambda: reader  # As an attribute it would be saved a second time.
        count = math.ceil(cadence.batch_size / self.length)
        self.plan(dataclasses.replace(cadence, batch_size=count), envs)
        self.cadence = dataclasses.replace(cadence, batch_size=count * self.length)
        return self.capacity

    def attach(self, ring: Ring) -> None:
        self.learnt = nn.Buffer(torch.zeros_like(ring.data["last"]), persistent=False)
        super().attach(ring)

    def starts(self) -> Tensor:
        ring = self.ring
        self.learnt[ring.starts] = True
        numbers = ((ring.starts - self.burn_in) % ring.size // self.length).unique()
        return (numbers * self.length + self.burn_in) % ring.size

    def advance(self, clock: Clock) -> None:
        super().advance(clock)
        # Once for each pass over the log, which keeps it a small part of the work.
        period = max(_FEWEST_UPDATES, self.ring.size // self.cadence.batch_size)
        reader, due = self._reader(), 1 + self.updates_earned(clock) // period
        if reader.refreshed < due:
            reader.refresh()
            reader.refreshed.fill_(due)

    def sample(self) -> tuple[Tensor, Tensor]:
        starts, weights = self.sampler.sample()
        rows = self.ring.around(starts, 0, self.length)
        # Last observations and rows that are held out stay in, to keep shapes fixed.
        real = self.learnt.take(rows).float()
        weights = real if weights is None else real * weights.unsqueeze(2)
        return rows.flatten(1), weights.flatten(1)

    def reprioritize(self, rows: Tensor, priorities: Tensor) -> None:
        rows, priorities = (x.unflatten(1, (-1, self.length)) for x in (rows, priorities))
        each = sequence_priorities(priorities, self.learnt.take(rows))
        self.sampler.reprioritize(rows[..., 0].contiguous(), each)
