"""The frame stacks that an acting agent sees."""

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
