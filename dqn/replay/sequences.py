"""Replay of sequences, for an agent with a memory (R2D2; Kapturowski et al., 2019).

Each env's stream of steps is cut into sequences of equal length, with no regard for where its
episodes end. So nothing is padded, and each transition belongs to exactly one sequence.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.utils._pytree import tree_map

from dqn.acting import State, Timestep
from dqn.networks import Population
from dqn.networks.recurrent.memory import Context, Recalled
from dqn.replay.batch import Batch
from dqn.replay.reader import Reader
from dqn.replay.steps import Steps
from dqn.replay.storage.ring import Ring
from dqn.values import ActionValues


class Sequences(NamedTuple):
    """T steps of each of N envs, and the transitions among them that are learnt from.

    Attributes:
        stacks: The raw frames of each step, [N · T, ...].
        context: The rest of what a memory gets.
        batch: The transitions. In place of each observation is its index within its sequence.
    """

    stacks: tuple[Tensor, ...]
    context: Context
    batch: Batch

    def encoded(
        self, encode: Callable[[Any], Any], online: Population, target: Population
    ) -> Batch:
        """The batch, with `Recalled` as its observations.

        One pass of each network serves them all. Gradients reach `online` through `obs` alone.
        """
        inputs = encode(self.stacks)
        scaled, features = online.call("unroll", inputs, self.context)
        count, steps = self.context.first.shape
        starts = torch.arange(0, count * steps, steps, device=features.device).unsqueeze(1)
        with torch.no_grad():
            lagging = features.detach()
            if target.network.is_target:
                lagging = target.call("unroll", inputs, self.context)[1]

        def recalled(index: Tensor) -> Recalled:
            places = (index.reshape(count, -1) + starts).flatten()
            whole = Recalled(scaled, features, lagging)
            return tree_map(lambda x: x.index_select(0, places), whole)

        with torch.no_grad():
            batch = self.batch._replace(obs=None).map_obs(recalled)
        return batch._replace(obs=recalled(self.batch.obs))

    def with_demonstrated(self, flag: bool) -> "Sequences":
        return self._replace(batch=self.batch.with_demonstrated(flag))


class SequenceReader(Reader):
    """Keeps the memory's state at every `length`-th tick, and reads sequences that start there.

    Args:
        state_size: How many numbers the memory carries.
        length: How many transitions of a sequence are learnt from.
        burn_in: How many steps come before those, to bring an old state up to date.
        options: As for `Reader`.
    """

    def __init__(self, state_size: int, length: int, burn_in: int, **options: Any) -> None:
        super().__init__(**options)
        self._state_size, self.length, self.burn_in = state_size, length, burn_in

    def of_rollouts(self, ticks: int) -> "SequenceReader":
        self.length, self.burn_in = ticks, 0
        return self

    def attach(self, ring: Ring) -> None:
        super().attach(ring)
        # One more slot takes the states of the ticks in between, which keeps the shapes fixed.
        self._slots, envs = ring.length // self.length + 1, ring.members * ring.envs
        self.states = nn.Buffer(torch.zeros(self._slots + 1, envs, self._state_size))

    def note(
        self, step: Timestep, action: Tensor, values: ActionValues, state: State
    ) -> dict[str, Tensor]:
        assert state.memory is not None and state.told is not None
        tick, goes_on = self.ring.ticks.view(1), ~step.first
        slot = torch.where(tick % self.length == 0, tick // self.length % self._slots, self._slots)
        memory = state.memory * goes_on.unsqueeze(1)
        self.states.index_copy_(0, slot, memory.to(self.ring.device).unsqueeze(0))
        return super().note(step, action, values, state) | {"known": state.told & goes_on}

    def read(self, rows: Tensor, transformed: bool = True) -> Sequences:
        """`rows` are the learnt ones of whole sequences, one sequence after another."""
        ring, burn_in, end = self.ring, self.burn_in, self.length + self.lookahead
        steps = Steps(ring, ring.around(rows[:: self.length], -burn_in, end))
        for transform in self.transforms if transformed else ():
            steps = transform.on_sequences(steps)
        # The stored state is blank already where its own step starts an episode.
        if (first := steps.get("first")) is None:
            first = functional.pad(steps["last"][:, :-1], (1, 0))
        told, state = (steps["reward"], steps["known"]), self.states_at(steps.rows[:, 0])
        context = Context(state, *told, first, steps["action"], steps["discount"])

        def each_window(column: Tensor) -> Tensor:
            return column[:, burn_in:].unfold(1, self.lookahead + 1, 1).movedim(-1, 2).flatten(0, 1)

        index = torch.arange(first.shape[1], device=ring.device).expand_as(first)
        batch = self.batch(steps.replace(index=index).map(each_window), lambda at: at["index"])
        return Sequences(tuple(stack.flatten(0, 1) for stack in steps.stacks()), context, batch)

    def states_at(self, rows: Tensor) -> Tensor:
        """The stored states [N, S] of the sequences that start at `rows` [N]."""
        slot, width = self.ring.tick_of(rows) // self.length % self._slots, self.ring.width
        return self.states.flatten(0, 1).index_select(0, slot * width + rows % width)
