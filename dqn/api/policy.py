"""A trained agent, for use outside training."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from dqn.common.errors import UserError
from dqn.data.rows import observation_of, observations_of
from dqn.envs import Spaces
from dqn.envs.spaces import Field
from dqn.networks import QFunction
from dqn.training.history import Stepper


class Policy:
    """A trained agent that takes the action of the highest value. `dqn.load` returns one.

    It takes observations as the env gives them, and answers in the env's own action space. An
    agent that stacks frames takes either a whole stack, oldest frame first, or one frame at a
    time; in that case `act` remembers the frames, and `reset` starts an episode. An agent with a
    memory always remembers, so call `reset` before each of its episodes.

    An agent that has learnt from a table, with no env, takes a row's features in the table's order
    or by name, and answers as the table's `action` column does.
    """

    def __init__(self, q_function: QFunction, spaces: Spaces, device: torch.device) -> None:
        self.q_function, self.spaces, self.device = q_function, spaces, device
        self.reset()

    def reset(self) -> None:
        """Start an episode. Only an agent that stacks frames or has a memory needs this."""
        self._single, self._first = self._stepper(1), np.ones(1, bool)
        self._rows: Stepper | None = None

    def act(self, obs: Any, action_mask: Any = None, *, reward: float | None = None) -> Any:
        """The best action for one observation.

        Args:
            obs: An observation, or a stack of them as `[frame_stack, ...]` for each array.
            action_mask: The legal actions, in any form that the env may give them: pass
                `info["action_mask"]` or `env.action_masks()`. An agent that was trained on
                `observation["action_mask"]` finds its mask there.
            reward: The reward that came with `obs`. An agent with a memory uses it if it is given,
                and has also learnt to do without. Other agents ignore it.

        Returns:
            An action of the env's own space: an int, or an array for `MultiDiscrete`. If it has
            learnt from a table that names its actions, the name.
        """
        arrays, stacked = self._one(obs)
        legal = self._legal(action_mask, arrays, 0, stacked)
        q = self._single.values(arrays, self._first, _rewards(reward, ()), stacked)
        best = np.where(legal, q, -np.inf).argmax(1)
        self._single.advance(best)
        self._first = np.zeros(1, bool)
        return self.spaces.actions.decode(best.item())

    def act_batch(
        self, observations: Any, action_masks: Any = None, *, rewards: Any = None, first: Any = None
    ) -> np.ndarray:
        """The best action for each of B observations, from one pass through the network.

        It keeps no frames, so an agent that stacks them needs whole stacks, oldest first. An agent
        with a memory takes each row for one env, and keeps a state for it, apart from `act`'s.

        Args:
            observations: A list of B observations, or a batch as a vector env gives it: an array
                `[B, ...]`, or a dict or tuple of such. With stacks, `[B, frame_stack, ...]`.
                An agent that has learnt from a table also takes a DataFrame.
            action_masks: B masks, each as for `act`: an array `[B, flags]`, or a list, in which
                None allows every action.
            rewards: For an agent with a memory, the rewards that came with the observations, `[B]`.
            first: For such an agent, which observations start an episode, `[B]`. After `reset`,
                all do.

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
        told, (stepper, starts) = _rewards(rewards, (rows,)), self._continued(rows, first)
        if not stacked:
            arrays = [array[:, None] for array in arrays]
        q = stepper.values(arrays, starts, told, stacked=True)
        stepper.advance(best := np.where(legal, q, -np.inf).argmax(1))
        self._rows = stepper
        return np.array([actions.decode(index) for index in best.tolist()], actions.dtype)

    def q_values(self, obs: Any, *, reward: float | None = None) -> np.ndarray:
        """The expected return of each action. It remembers nothing, so call it before `act`.

        Args:
            obs: As for `act`.
            reward: As for `act`.

        Returns:
            One value for each action, legal or not, as `[actions]`. The combinations of a
            `MultiDiscrete` space are in order, with the last dimension counting fastest.
        """
        arrays, stacked = self._one(obs)
        return self._single.values(arrays, self._first, _rewards(reward, ()), stacked)[0]

    @property
    def _takes_one_number(self) -> bool:
        """Such a number may also come as a table's row has it: as a vector of one."""
        field, *others = self.spaces.fields
        return not (others or field.shape) and self.spaces.frame_stack == 1

    def _stepper(self, count: int) -> Stepper:
        return Stepper(self.q_function, self.spaces, count, self.device)

    def _continued(self, rows: int, first: Any) -> tuple[Stepper, np.ndarray]:
        """The stepper of `act_batch`, and which of its rows start an episode."""
        starts = np.zeros(rows, bool) if first is None else np.array(first)
        if starts.shape != (rows,) or not np.isin(starts, (0, 1)).all():
            raise UserError(f"first must hold True or False for each of the {rows} observations.")
        if self._rows is not None and self._rows.count == rows:
            return self._rows, starts.astype(bool)
        if self._rows is not None and self.q_function.state_size and not starts.all():
            raise UserError(
                f"this agent remembers the episodes of {self._rows.count} rows, and now there are "
                f"{rows}. Keep each env in its row, or call reset() to start anew."
            )
        return self._stepper(rows), np.ones(rows, bool)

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
            if self.spaces.columns:
                obs = observation_of(self.spaces, obs)
            arrays = [field.pick(obs) for field in fields]
            if self._takes_one_number and arrays[0].shape == (1,):
                arrays = [arrays[0][0, ...]]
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
            if self.spaces.columns:
                observations = observations_of(self.spaces, observations)
            for field in self.spaces.fields:
                shape = (stack, *field.shape) if stack > 1 else field.shape
                if field.path and isinstance(observations, list):
                    rows = [field.pick(observation) for observation in observations]
                    odd = next((row for row in rows if row.shape != shape), None)
                    array = np.stack(rows) if odd is None else odd[None]
                else:
                    array = field.pick(observations)
                if self._takes_one_number and array.shape[1:] == (1,):
                    array = array[:, 0]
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


def _rewards(given: Any, shape: tuple[int, ...]) -> np.ndarray:
    """`given` as [B], with NaN for what is not known."""
    rewards = np.full(shape, np.nan) if given is None else np.asarray(given)
    if (
        rewards.dtype.kind not in "biuf"
        or rewards.size != np.prod(shape)
        or np.isinf(rewards).any()
    ):
        wanted = f"rewards must be {shape[0]} numbers" if shape else "reward must be a number"
        raise UserError(f"{wanted}, not {given!r:.80}.")
    return rewards.reshape(-1)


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
