"""The acting function: a state and a step in, an action and the next state out."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor, nn

from dqn.acting.timestep import Timestep
from dqn.envs import Spaces
from dqn.networks import Population
from dqn.values import ActionValues

Stacks = tuple[Tensor, ...]  # each field of the observations as [B, stack, ...], oldest first


class State(NamedTuple):
    """What an agent keeps of its episodes in B envs.

    Attributes:
        frames: The latest stacks, or nothing if frames are not stacked.
        memory: The state of its memory, [B, S], or None if it has none.
        told: Whether the memory is told this episode's rewards, [B]. It flips with each episode.
    """

    frames: Stacks
    memory: Tensor | None = None
    told: Tensor | None = None

    def stacks(self, frames: tuple[Tensor, ...], first: Tensor) -> Stacks:
        """The stacks that end in `frames`. They hold zeros before an episode's start."""
        if not self.frames:
            return tuple(frame.unsqueeze(1) for frame in frames)
        return tuple(
            torch.cat([stack[:, 1:] * ~first.view(-1, *[1] * frame.ndim), frame.unsqueeze(1)], 1)
            for stack, frame in zip(self.frames, frames, strict=True)
        )

    def copy_(self, other: "State") -> None:
        """Become `other` in place, since a graph needs tensors that never move."""
        for own, new in zip((*self.frames, *self[1:]), (*other.frames, *other[1:]), strict=True):
            if own is not None and new is not None:
                own.copy_(new)


class QFunction(nn.Module):
    """An encoder and a network: all that acting needs of an agent.

    Attributes:
        state_size: How many numbers S its memory carries from step to step; 0 without a memory.
    """

    def __init__(self, encoder: nn.Module, network: Population) -> None:
        super().__init__()
        self.encoder, self.network = encoder, network
        self.state_size: int = getattr(network.network, "state_size", 0)

    def forward(self, stacks: Stacks) -> Tensor:
        """The expected returns [B, A], for an agent without a memory."""
        return self.values(stacks).q

    def values(self, stacks: Stacks) -> ActionValues:
        return self.network.values(self.encoder(stacks))

    def start(self, spaces: Spaces, count: int, device: torch.device, training: bool) -> State:
        """The state of `count` envs before their first step.

        In `training`, a memory is told the rewards of every second episode only. So it learns to
        use them, and also to act where nobody has any to give, as is usual once it is deployed.
        """
        frames = tuple(
            torch.zeros(count, spaces.frame_stack, *f.shape, dtype=getattr(torch, f.dtype))
            for f in spaces.fields
            if spaces.frame_stack > 1
        )
        state = State(tuple(stack.to(device) for stack in frames))
        if not self.state_size:
            return state
        envs = torch.arange(count // self.network.size, device=device).repeat(self.network.size)
        size = self.state_size // self.network.network.agents * spaces.agents
        memory = torch.zeros(count, size, device=device)
        return State(state.frames, memory, envs % 2 == 1 if training else None)

    def act(
        self, state: State, step: Timestep, choose: Callable[[ActionValues], Tensor]
    ) -> tuple[Tensor, ActionValues, State]:
        """The actions [B] that `choose` takes on `step`, the values behind them, and the state."""
        stacks = state.stacks(step.frames, step.first)
        values, state = self.see(self.turned(state, step.discount), stacks, step.reward, step.first)
        action = choose(values)
        return action, values, self.taking(state, action)

    def turned(self, state: State, discount: Tensor) -> State:
        """The state of whoever is to move, after a step that came with `discount` [B]."""
        if state.memory is None:
            return state
        return state._replace(memory=self.network.network.memory.turned(state.memory, discount))

    def see(
        self, state: State, stacks: Stacks, reward: Tensor, first: Tensor
    ) -> tuple[ActionValues, State]:
        """The first half of `act`: the values, and a state to pass to `taking`.

        Args:
            state: That before this step. It is not changed.
            stacks: The observations.
            reward: What came with them, [B], or NaN where that is not known.
            first: Which of them start an episode, [B].
        """
        frames = stacks if state.frames else ()
        if state.memory is None:
            return self.values(stacks), State(frames)
        unknown = reward.isnan()
        known, told = ~(unknown | first), state.told
        if told is not None:
            known, told = known & told, told ^ first
        memory = state.memory.masked_fill(first.unsqueeze(1), 0)
        arguments = self.encoder(stacks), memory, reward.masked_fill(unknown, 0), known
        recalled, memory = self.network.call("step", *arguments)
        return self.network.values(recalled), State(frames, memory, told)

    def taking(self, state: State, action: Tensor) -> State:
        """The second half of `act`: the state once `action` [B] has been taken."""
        if state.memory is None:
            return state
        return state._replace(memory=self.network.network.memory.with_action(state.memory, action))

    def of_seed(self, index: int) -> "QFunction":
        """That of one seed alone, on the same weights."""
        return QFunction(self.encoder, Population([self.network.members()[index]]))
