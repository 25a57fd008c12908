"""A trained agent, for use outside training."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from dqn.common.errors import UserError
from dqn.envs import Spaces
from dqn.envs.spaces import Field
from dqn.networks import QFunction
from dqn.training.history import History


class Policy:
    """A trained agent that takes the action of the highest value. `dqn.load` returns one.

    It takes observations as the env gives them, and answers in the env's own action space. An
    agent that stacks frames takes either a whole stack, oldest frame first, or one frame at a
    time; in that case `act` remembers the frames, and `reset` starts an episode.
    """

    def __init__(self, q_function: QFunction, spaces: Spaces, device: torch.device) -> None:
        self.q_function, self.spaces, self.device = q_function, spaces, device
        self._not_first = torch.zeros(1, dtype=torch.bool, device=device)
        self.reset()

    def reset(self) -> None:
        """Forget the frames that `act` has seen. Only an agent that stacks frames needs this."""
        self._history = History(self.spaces, 1, self.device)

    def act(self, obs: Any, action_mask: Any = None) -> Any:
        """The best action for one observation.

        Args:
            obs: An observation, or a stack of them as `[frame_stack, ...]` for each array.
            action_mask: The legal actions, in any form that the env may give them: pass
                `info["action_mask"]` or `env.action_masks()`. An agent that was trained on
                `observation["action_mask"]` finds its mask there.

        Returns:
            An action of the env's own space: an int, or an array for `MultiDiscrete`.
        """
        arrays, stacked = self._one(obs)
        legal = self._legal(action_mask, arrays, 0, stacked)
        q = self._values(arrays, stacked, remember=True)[0]
        return self.spaces.actions.decode(int(np.where(legal, q, -np.inf).argmax()))

    def act_batch(self, observations: Any, action_masks: Any = None) -> np.ndarray:
        """The best action for each of B observations, from one pass through the network.

        It remembers nothing, so an agent that stacks frames needs whole stacks, oldest first.

        Args:
            observations: A list of B observations, or a batch as a vector env gives it: an array
                `[B, ...]`, or a dict or tuple of such. With stacks, `[B, frame_stack, ...]`.
            action_masks: B masks, each as for `act`: an array `[B, flags]`, or a list, in which
                None allows every action.

        Returns:
            The actions, as `[B]`, or `[B, ...]` for `MultiDiscrete`.
        """
        actions = self.spaces.actions
        if isinstance(observations, list) and not observations:
            return np.zeros((0, *actions.shape), actions.dtype)
        arrays, stacked = self._batch(observations), self.spaces.frame_stack > 1
        rows = len(arrays[0])
        masks = [None] * rows if action_masks is None else action_masks
        if len(masks) != rows:
            raise UserError(f"there are {rows} observations, but {len(masks)} action masks.")
        legal = np.ones((rows, actions.count), bool)
        for row in range(rows) if action_masks is not None or self.spaces.mask_fields else ():
            try:
                legal[row] = self._legal(masks[row], arrays, row, stacked)
            except UserError as error:
                raise UserError(f"row {row}: {error}") from None
        if not rows:
            return np.zeros((0, *actions.shape), actions.dtype)
        best = np.where(legal, self._values(arrays, stacked, remember=False), -np.inf).argmax(1)
        return np.array([actions.decode(index) for index in best.tolist()], actions.dtype)

    def q_values(self, obs: Any) -> np.ndarray:
        """The expected return of each action. It remembers nothing, so call it before `act`.

        Args:
            obs: As for `act`.

        Returns:
            One value for each action, legal or not, as `[actions]`. The combinations of a
            `MultiDiscrete` space are in order, with the last dimension counting fastest.
        """
        return self._values(*self._one(obs), remember=False)[0]

    @torch.no_grad()
    def _values(self, arrays: Sequence[np.ndarray], stacked: bool, remember: bool) -> np.ndarray:
        tensors: tuple[Tensor, ...] = tuple(torch.from_numpy(a).to(self.device) for a in arrays)
        if not stacked:
            advance = self._history.push if remember else self._history.peek
            tensors = advance(tensors, self._not_first)
        return self.q_function(tensors).cpu().numpy()

    def _legal(self, mask: Any, arrays: Sequence[np.ndarray], row: int, stacked: bool) -> Any:
        if mask is None and (inside := self.spaces.mask_fields):
            parts = [arrays[at][row, -1] if stacked else arrays[at][row] for at in inside]
            mask = parts if len(parts) > 1 else parts[0]
        legal = True if mask is None else self.spaces.actions.legal(mask)
        if not np.any(legal):
            raise UserError("the action mask allows nothing.")
        return legal

    def _one(self, obs: Any) -> tuple[list[np.ndarray], bool]:
        """Each field as a batch of one, and whether it is a whole stack."""
        fields, stack = self.spaces.fields, self.spaces.frame_stack
        try:
            arrays = [field.pick(obs) for field in fields]
            stacked = stack > 1 and arrays[0].shape == (stack, *fields[0].shape)
            for field, array in zip(fields, arrays, strict=True):
                if array.shape != ((stack, *field.shape) if stacked else field.shape):
                    other = f", or a stack of {(stack, *field.shape)}" if stack > 1 else ""
                    raise UserError(
                        f"{field.name} has shape {array.shape}; this agent takes "
                        f"{field.shape}{other}."
                    )
            pairs = zip(fields, arrays, strict=True)
            return [_stored(field, array[None], stacked) for field, array in pairs], stacked
        except UserError:
            _refuse_whole_result(obs)
            raise

    def _batch(self, observations: Any) -> list[np.ndarray]:
        stack, arrays = self.spaces.frame_stack, list[np.ndarray]()
        try:
            for field in self.spaces.fields:
                shape = (stack, *field.shape) if stack > 1 else field.shape
                if field.path and isinstance(observations, list):
                    rows = [field.pick(observation) for observation in observations]
                    odd = next((row for row in rows if row.shape != shape), None)
                    array = np.stack(rows) if odd is None else odd[None]
                else:
                    array = field.pick(observations)
                if array.ndim != 1 + len(shape) or array.shape[1:] != shape:
                    wanted = ", ".join(map(str, ("batch", *shape)))
                    stacks = f", which is whole stacks of {stack} frames" if stack > 1 else ""
                    raise UserError(
                        f"{field.name} has shape {array.shape}; act_batch takes ({wanted}){stacks}."
                    )
                if arrays and len(array) != len(arrays[0]):
                    raise UserError(f"{field.name} has {len(array)} rows, not {len(arrays[0])}.")
                arrays.append(_stored(field, array, stack > 1))
        except UserError:
            _refuse_whole_result(observations)
            raise
        return arrays


def _stored(field: Field, batch: np.ndarray, stacked: bool) -> np.ndarray:
    """A checked copy of `batch`, of the dtype that training stored."""
    if batch.dtype.kind not in "biuf":
        raise UserError(f"{field.name} must hold numbers, not {batch.squeeze()!r}.")
    # The zeros that pad a stack need not be a label of the space.
    checked = batch[:, -1] if stacked and field.categorical else batch
    if field.check(checked):
        raise UserError(f"{next(filter(None, map(field.check, checked)))}.")
    stored = np.array(batch, field.dtype, order="C")
    if field.dtype != "float32" and (stored != batch).any():
        raise UserError(f"{field.name} has values that its space's {field.dtype} has not.")
    return stored


def _refuse_whole_result(value: Any) -> None:
    if isinstance(value, tuple) and len(value) in (2, 5) and isinstance(value[-1], dict):
        call = "observation, info = env.reset()"
        if len(value) == 5:
            call = "observation, reward, terminated, truncated, info = env.step(action)"
        raise UserError(
            f"this looks like all that the env returned. Pass only the observation: {call}"
        ) from None
