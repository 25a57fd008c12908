"""What an acting agent keeps of its episode: stacks of frames, and its memory's state."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from dqn.envs import Spaces


class History:
    """Oldest frame first, and zeros before the episode's start, as the ring gathers them."""

    def __init__(self, spaces: Spaces, count: int, device: torch.device) -> None:
        self.stacks = tuple(
            torch.zeros(
                (count, spaces.frame_stack, *field.shape),
                dtype=getattr(torch, field.dtype),
                device=device,
            )
            for field in spaces.fields
            if spaces.frame_stack > 1
        )

    def peek(self, frames: tuple[Tensor, ...], first: Tensor) -> tuple[Tensor, ...]:
        """The stacks that end in `frames`, leaving the history as it is."""
        if not self.stacks:
            return tuple(frame.unsqueeze(1) for frame in frames)
        return tuple(
            torch.cat([stack[:, 1:] * ~first.view(-1, *[1] * frame.ndim), frame.unsqueeze(1)], 1)
            for stack, frame in zip(self.stacks, frames, strict=True)
        )

    def push(self, frames: tuple[Tensor, ...], first: Tensor) -> tuple[Tensor, ...]:
        stacks = self.peek(frames, first)
        self.load(stacks[: len(self.stacks)])
        return stacks

    def load(self, stacks: tuple[Tensor, ...]) -> None:
        for kept, stack in zip(self.stacks, stacks, strict=True):
            kept.copy_(stack)


class Stepper:
    """Takes a Q-function through the episodes of `count` envs, outside training.

    Each step is a call of `values`, which changes nothing, and then one of `advance`.

    Args:
        q_function: A `QFunction`, or any function from stacks to values.
        spaces: What the envs show.
        count: The number B of envs.
        device: Where the Q-function is.
    """

    def __init__(self, q_function: Any, spaces: Spaces, count: int, device: torch.device) -> None:
        self._q_function, self._device, self.count = q_function, device, count
        self._history = History(spaces, count, device)
        self._state = torch.zeros(count, getattr(q_function, "state_size", 0), device=device)

    @torch.no_grad()
    def values(
        self,
        frames: Sequence[np.ndarray],
        first: np.ndarray,
        reward: np.ndarray,
        stacked: bool = False,
    ) -> np.ndarray:
        """The expected return of each action, [B, A].

        Args:
            frames: Each field of the observations, [B, ...].
            first: Which observations start an episode, [B].
            reward: What came with them, [B], or NaN where that is not known.
            stacked: The frames are whole stacks [B, stack, ...], and are not kept.
        """
        starts, stacks = self.inputs(frames, first, stacked)
        self._stacks = None if stacked else stacks[: len(self._history.stacks)]
        if not self._state.shape[1]:
            return self._q_function(stacks).cpu().numpy()
        told = torch.from_numpy(np.where(first, np.nan, reward).astype(np.float32))
        state = self._state.masked_fill(starts.unsqueeze(1), 0)
        q, self._cell_state = self._q_function.step(stacks, state, told.to(self._device))
        return q.cpu().numpy()

    def inputs(
        self, frames: Sequence[np.ndarray], first: np.ndarray, stacked: bool
    ) -> tuple[Tensor, tuple[Tensor, ...]]:
        """`first` and the whole stacks, on the device. The arguments are as for `values`."""
        starts, *fields = (torch.from_numpy(x).to(self._device) for x in (first, *frames))
        return starts, tuple(fields) if stacked else self._history.peek(tuple(fields), starts)

    def advance(self, actions: np.ndarray) -> None:
        """Move past the observations last given to `values`, on which `actions` [B] are taken."""
        if self._stacks is not None:
            self._history.load(self._stacks)
        if self._state.shape[1]:
            taken = torch.as_tensor(actions, device=self._device)
            self._state = self._q_function.with_action(self._cell_state, taken)
