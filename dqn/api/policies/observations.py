"""Checks the observations that a policy is given, and turns them into arrays."""

from dataclasses import replace
from typing import Any

import numpy as np

from dqn.common.errors import UserError
from dqn.data.rows import observation_of, observations_of
from dqn.envs.fields import MAX_ROWS, Field, SetField
from dqn.envs.spaces import Spaces


class ObservationReader:
    """With `all_labels`, no number may leave its bounds: a Q-table has no row for such a state."""

    def __init__(self, spaces: Spaces, all_labels: bool) -> None:
        self.spaces = spaces
        self.fields = [
            replace(field, categorical=field.categorical or all_labels) for field in spaces.fields
        ]

    def one(self, obs: Any) -> tuple[list[np.ndarray], bool]:
        """Each field as a batch of one, and whether it is a whole stack."""
        fields, stack = self.fields, self.spaces.frame_stack
        try:
            if self.spaces.columns:
                obs = observation_of(self.spaces, obs)
            fields = [_with_room_for(field, [obs]) for field in fields]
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
            return [self._stored(field, array[None], stacked) for field, array in pairs], stacked
        except UserError:
            refuse_whole_result(obs)
            raise

    def batch(self, observations: Any) -> list[np.ndarray]:
        """Each field as [B, ...], or as [B, stack, ...] if the agent stacks frames."""
        stack, arrays = self.spaces.frame_stack, list[np.ndarray]()
        try:
            if self.spaces.columns:
                observations = observations_of(self.spaces, observations)
            if self.spaces.has_sets and not isinstance(observations, list):
                observations = self._one_by_one(observations)
            for field in (_with_room_for(field, observations) for field in self.fields):
                shape = (stack, *field.shape) if stack > 1 else field.shape
                if (field.path or self.spaces.has_sets) and isinstance(observations, list):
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
                arrays.append(self._stored(field, array, stack > 1))
        except UserError:
            refuse_whole_result(observations)
            raise
        return arrays

    def _stored(self, field: Field, batch: np.ndarray, stacked: bool) -> np.ndarray:
        # A table's rows were checked as they were encoded, and NaN in them is a missing value.
        return batch if self.spaces.fills else _stored(field, batch, stacked)

    def _one_by_one(self, batch: Any) -> list[Any]:
        if not self.fields[0].path and np.iterable(batch):
            return list(batch)
        raise UserError("observations with rows in them differ in size, so give them as a list.")

    @property
    def _takes_one_number(self) -> bool:
        """Such a number may also come as a table's row has it: as a vector of one."""
        field, *others = self.spaces.fields
        return not (others or field.shape) and self.spaces.frame_stack == 1


def _with_room_for(field: Field, observations: Any) -> Field:
    """A set's field with the room that these need. A network takes any number of rows."""
    if not isinstance(field, SetField):
        return field
    room = max(1, *(len(field.rows(observation)) for observation in observations))
    if room > MAX_ROWS:
        raise UserError(f"{field.name} has {room:,} rows; the limit is {MAX_ROWS:,}.")
    low, high = (np.broadcast_to(end, (room, field.shape[1])) for end in (-np.inf, np.inf))
    return replace(field, low=low, high=high)


def _stored(field: Field, batch: np.ndarray, stacked: bool) -> np.ndarray:
    """A checked copy of `batch`, of the dtype that training stored."""
    if batch.dtype.kind not in "biuf":
        raise UserError(f"{field.name} must hold numbers, not {batch.squeeze()!r}.")
    # The zeros that pad a stack need not be a label of the space.
    checked = batch[:, -1] if stacked and field.categorical else batch
    # Padding may hold anything, and is checked once a mask has said which rows exist.
    if not (isinstance(field, SetField) and field.padded) and field.check(checked):
        raise UserError(f"{next(filter(None, map(field.check, checked)))}.")
    stored = np.array(batch, field.dtype, order="C")
    if field.dtype != "float32" and (stored != batch).any():
        raise UserError(f"{field.name} has values that its space's {field.dtype} has not.")
    return stored


def refuse_whole_result(value: Any) -> None:
    if isinstance(value, tuple) and len(value) in (2, 5) and isinstance(value[-1], dict):
        call = "observation, info = env.reset()"
        if len(value) == 5:
            call = "observation, reward, terminated, truncated, info = env.step(action)"
        raise UserError(
            f"this looks like all that the env returned. Pass only the observation: {call}"
        ) from None
