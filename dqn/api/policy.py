"""A trained agent, for use outside training."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from dqn.common.errors import UserError
from dqn.envs import Spaces
from dqn.networks import QFunction
from dqn.training.history import History


class Policy:
    """Greedy. An agent that stacks frames takes either a whole stack, oldest frame first, or one
    frame at a time; in that case `act` remembers the frames, and `reset` starts an episode.
    """

    def __init__(self, q_function: QFunction, spaces: Spaces, device: torch.device) -> None:
        self.q_function, self.spaces, self.device = q_function, spaces, device
        self._not_first = torch.zeros(1, dtype=torch.bool, device=device)
        self.reset()

    def reset(self) -> None:
        self._history = History(self.spaces, 1, self.device)

    def act(self, obs: Any, action_mask: Any = None) -> Any:
        """The best action, in the env's own space, among those that `action_mask` allows."""
        legal = True if action_mask is None else self.spaces.actions.legal(action_mask)
        if not np.any(legal):
            raise UserError("the action mask allows nothing.")
        q = self._values(obs, remember=True)
        return self.spaces.actions.decode(int(np.where(legal, q, -np.inf).argmax()))

    def q_values(self, obs: Any) -> np.ndarray:
        """One value per action. It remembers nothing, so call it before `act`."""
        return self._values(obs, remember=False)

    @torch.no_grad()
    def _values(self, obs: Any, remember: bool) -> np.ndarray:
        arrays, stacked = self._tensors(obs)
        if not stacked:
            advance = self._history.push if remember else self._history.peek
            arrays = advance(arrays, self._not_first)
        return self.q_function(arrays)[0].cpu().numpy()

    def _tensors(self, obs: Any) -> tuple[tuple[Tensor, ...], bool]:
        fields, stack = self.spaces.fields, self.spaces.frame_stack
        arrays = [field.pick(obs) for field in fields]
        stacked = stack > 1 and arrays[0].shape == (stack, *fields[0].shape)
        tensors = []
        for field, array in zip(fields, arrays, strict=True):
            if array.shape != ((stack, *field.shape) if stacked else field.shape):
                other = f", or a stack of {(stack, *field.shape)}" if stack > 1 else ""
                raise UserError(
                    f"{field.name} has shape {array.shape}; this agent takes {field.shape}{other}."
                )
            if array.dtype.kind not in "biuf":
                raise UserError(f"{field.name} must hold numbers, not {array!r}.")
            if fault := field.check(array[-1] if stacked and field.categorical else array):
                raise UserError(f"{fault}.")
            stored = np.array(array, field.dtype, order="C")
            if field.dtype != "float32" and (stored != array).any():
                raise UserError(f"{field.name} has values that its space's {field.dtype} has not.")
            tensors.append(torch.from_numpy(stored[None]).to(self.device))
        return tuple(tensors), stacked
