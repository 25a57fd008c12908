"""The acting function for callers that have NumPy arrays, and choose the actions themselves."""

from collections.abc import Sequence

import numpy as np
import torch

from dqn.acting.q_function import QFunction, Stacks
from dqn.envs import Spaces


class Stepper:
    """Takes a Q-function through the episodes of `count` envs, outside training.

    Each step is a call of `values`, which changes nothing, and then one of `advance`.

    Args:
        q_function: The agent.
        spaces: What the envs show.
        count: The number B of envs.
        device: Where the Q-function is.
    """

    def __init__(
        self, q_function: QFunction, spaces: Spaces, count: int, device: torch.device
    ) -> None:
        self._q_function, self._device, self.count = q_function, device, count
        self._state = q_function.start(spaces, count, device, training=False)

    @torch.no_grad()
    def values(
        self,
        frames: Sequence[np.ndarray],
        first: np.ndarray,
        reward: np.ndarray,
        stacked: bool = False,
        passed: np.ndarray | None = None,
    ) -> np.ndarray:
        """The expected return of each action, [B, A], or [B, D, A] for D factored dimensions.

        Args:
            frames: Each field of the observations, [B, ...].
            first: Which observations start an episode, [B].
            reward: What came with them, [B], or NaN where that is not known.
            stacked: The frames are whole stacks [B, stack, ...], and are not kept.
            passed: In self-play, where the turn has passed to the other player, [B].
        """
        starts, rewards = self._tensor(first), self._tensor(reward.astype(np.float32))
        stacks = self.stacks(frames, first, stacked)
        state = self._state
        if passed is not None:
            state = self._q_function.turned(state, self._tensor(np.where(passed, -1, 1)))
        values, seen = self._q_function.see(state, stacks, rewards, starts)
        self._seen = seen._replace(frames=self._state.frames) if stacked else seen
        return values.q.cpu().numpy()

    def stacks(self, frames: Sequence[np.ndarray], first: np.ndarray, stacked: bool) -> Stacks:
        """The whole stacks, on the device. The arguments are as for `values`."""
        fields = tuple(map(self._tensor, frames))
        return fields if stacked else self._state.stacks(fields, self._tensor(first))

    def advance(self, actions: np.ndarray) -> None:
        """Move past the observations last given to `values`, on which `actions` [B] are taken."""
        self._state = self._seen
        if self._seen.memory is not None:
            self._state = self._q_function.taking(self._seen, self._tensor(actions))

    def _tensor(self, array: np.ndarray) -> torch.Tensor:
        return torch.as_tensor(array, device=self._device)
