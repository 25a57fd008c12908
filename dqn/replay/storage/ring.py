"""The one store of experience: a ring of rows, time × env, each holding a single frame."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from dqn.acting import Timestep
from dqn.common.shapes import copy_into_corner
from dqn.envs.spaces import Spaces
from dqn.replay.storage.room import place, require, zeros

_SAMPLER_BYTES_PER_ROW = 24  # what the largest built-in sampler adds


class Rows(NamedTuple):
    """One tick's rows, as [members, envs], and which of them start a transition."""

    rows: Tensor
    valid: Tensor


class Column(NamedTuple):
    """What each row holds under one name."""

    shape: tuple[int, ...]
    dtype: str

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * np.dtype(self.dtype).itemsize


class Ring:
    """Keeps the last `capacity` rows of each member that can start a transition.

    Row `slot · width + column` is one env at one tick; member m has the columns from m · envs.
    Stacks and windows are put together when they are read. No method waits for the device.

    Args:
        spaces: What the envs show.
        capacity: For each member.
        envs: For each member.
        lookahead: How many steps after a row must be stored before it can be drawn.
        members: The number of seeds.
        device: Where it is kept, if it fits there.
        capacity_key: The setting to name if it fits nowhere.

    Attributes:
        fields: The names of the columns that hold the observations.
        on_host: Whether reading is work for the host, which no graph can hold.
        intact_from: The ticks before this one have lost their frames early, for lack of memory.
        warning: What the user should know, if anything.
    """

    on_host = False
    intact_from = 0
    warning: str | None = None

    def __init__(
        self,
        spaces: Spaces,
        capacity: int,
        envs: int,
        lookahead: int = 1,
        members: int = 1,
        device: torch.device | str = "cpu",
        capacity_key: str = "replay.capacity",
    ) -> None:
        self.envs, self.members, self.width = envs, members, envs * members
        # Two ticks at least, since one may hold nothing but last observations.
        self.live_ticks = max(2, math.ceil(capacity / envs))
        self.length = self.live_ticks + lookahead + spaces.frame_stack
        self.size = self.length * self.width

        self._layout, self._asked = _layout(spaces), (capacity, capacity_key)
        row_bytes = sum(column.nbytes for column in self._layout.values())
        self.nbytes = self.size * (row_bytes + _SAMPLER_BYTES_PER_ROW)
        self._allocate(torch.device(device))
        self.data["last"].fill_(True)  # so that unwritten rows start nothing
        self._set_up(spaces, lookahead)

    def _allocate(self, device: torch.device) -> None:
        self.device = place(self.nbytes, device, *self._asked)
        self.data = {
            name: zeros((self.size, *shape), kind, self.device)
            for name, (shape, kind) in self._layout.items()
        }

    def _set_up(self, spaces: Spaces, lookahead: int) -> None:
        self.spaces, self.lookahead, self.stack = spaces, lookahead, spaces.frame_stack
        self.fields = [f"frames{index}" for index in range(len(spaces.fields))]
        self.ticks = torch.zeros((), dtype=torch.int64, device=self.device)
        lags = torch.tensor([0, 1, lookahead, lookahead + self.live_ticks], device=self.device)
        self._lagged_columns = self._steps(0, self.width) - lags[:, None] * self.width
        # As a tensor, because torch would turn a Python number into one at every use.
        self._size = self._steps(0, 1) + self.size
        self._stack_ages = -self._steps(1 - self.stack, 1)

    def _steps(self, start: int, stop: int, size: int = 1) -> Tensor:
        return torch.arange(start * size, stop * size, size, device=self.device)

    def add(self, step: Timestep, action: Tensor, **columns: Tensor) -> tuple[Rows, Rows]:
        """Store a tick, with further `columns` [width, ...].

        Returns:
            The rows whose window is now whole, and those that expire.
        """
        lagged = torch.add(self._lagged_columns, self.ticks, alpha=self.width) % self.size
        values = dict(zip(self.fields, step.frames, strict=True)) | columns
        values |= {"action": action, "reward": step.reward}
        values |= {"discount": step.discount, "last": step.last}
        if step.mask is not None:
            values["mask"] = step.mask
        if self.stack > 1:
            age = (self.data["age"].index_select(0, lagged[1]) + 1).clamp_(max=self.stack)
            values["age"] = age.masked_fill_(step.first.to(self.device), 0)
        for name, value in values.items():
            self.write(name, lagged[0], value)
        self.ticks += 1
        changed = lagged[2:].view(2, self.members, self.envs)
        valid = self.can_start(changed)
        return Rows(changed[0], valid[0]), Rows(changed[1], valid[1])

    def next_rows(self) -> Tensor:
        """The rows [width] that the next `add` will write."""
        return torch.add(self._lagged_columns[0], self.ticks, alpha=self.width) % self.size

    def end_episodes(self, which: Tensor) -> None:
        """Make the newest row an episode's last, in the envs flagged in `which` [width]."""
        rows = (self.next_rows() - self.width) % self.size
        self.data["last"][rows] |= which.to(self.device)

    def write(self, name: str, rows: Tensor, value: Tensor) -> None:
        """Put `value` [B, ...] into a column at `rows` [B]. A new name makes a new column."""
        column = self._column(name, value)
        if self.spaces.candidates is not None and column.shape[1:2] < value.shape[1:2]:
            # It has a value for each candidate, and a resume has made room for more of those.
            self.nbytes -= self.data.pop(name).nbytes
            column = copy_into_corner(self._column(name, value), column)
        column.index_copy_(0, rows, value.to(self.device))

    def _column(self, name: str, like: Tensor) -> Tensor:
        if name not in self.data:
            column = Column(tuple(like.shape[1:]), str(like.dtype).removeprefix("torch."))
            require(self.size * column.nbytes, *self._asked)
            self._layout[name], self.nbytes = column, self.nbytes + self.size * column.nbytes
            self.data[name] = zeros((self.size, *column.shape), column.dtype, self.device)
        return self.data[name]

    def settle(self) -> list[Rows]:
        """Do the host's part of the last `add`. Returns any rows that have to expire early."""
        return []

    def expire(self, start: int, stop: int) -> list[Rows]:
        """Let the ticks from `start` to `stop` expire early. Returns the rows of those in use."""
        expired = []
        for tick in range(max(start, int(self.ticks) - self.lookahead - self.live_ticks), stop):
            rows = self._steps(0, self.width).view(-1, self.envs) + tick % self.length * self.width
            expired.append(Rows(rows, self.can_start(rows)))
            self.data["last"][rows] = True
        return expired

    def can_start(self, rows: Tensor) -> Tensor:
        return ~self.data["last"].take(rows)

    def tick_of(self, rows: Tensor) -> Tensor:
        """When each of `rows` was written."""
        newest = self.ticks - 1
        return newest - (newest - rows // self.width) % self.length

    def around(self, rows: Tensor, start: int, stop: int) -> Tensor:
        """The rows [..., stop − start] of the same envs, from `start` ticks after `rows` [...]."""
        return (rows.unsqueeze(-1) + self._steps(start, stop, self.width)).remainder_(self._size)

    def take(self, name: str, rows: Tensor) -> Tensor:
        """A copy of what the column `name` holds at `rows` [...], as [..., *its shape]."""
        column = self.data[name]
        if column.ndim == 1:
            return column.take(rows)
        return column.index_select(0, rows.flatten()).view(*rows.shape, *column.shape[1:])

    def mask(self, rows: Tensor) -> Tensor | None:
        """The legal actions [B, A] at `rows` [B], or None if the env has no masks."""
        return self.take("mask", rows) if "mask" in self.data else None

    def stacks(self, rows: Tensor) -> tuple[Tensor, ...]:
        """The observations at `rows` [...]: each field as `stack_of` gives it."""
        return tuple(self.stack_of(name, rows) for name in self.fields)

    def stack_of(self, name: str, rows: Tensor) -> Tensor:
        """One field as [..., stack, *its shape]: oldest first, and zeros before an episode."""
        if self.stack == 1:
            return self.take(name, rows).unsqueeze(rows.ndim)
        stack = self.take(name, self.around(rows, 1 - self.stack, 1))
        seen = self.take("age", rows).unsqueeze(-1) >= self._stack_ages
        stack.view(seen.numel(), -1).mul_(seen.view(-1, 1))
        return stack

    def to_local(self, rows: Tensor) -> Tensor:
        """Rows [members, B] numbered within each member, from 0 to length · envs."""
        if self.width == self.envs:
            return rows
        return rows // self.width * self.envs + rows % self.envs

    def from_local(self, local: Tensor) -> Tensor:
        if self.width == self.envs:
            return local
        first_column = torch.arange(0, self.width, self.envs, device=self.device).unsqueeze(1)
        return local // self.envs * self.width + local % self.envs + first_column

    def saved_bytes(self) -> int:
        """What it takes in a checkpoint, once it is full."""
        return self.nbytes

    def state_dict(self) -> dict[str, Any]:
        ticks = int(self.ticks)
        filled = min(ticks, self.length) * self.width
        # Through DLPack the filled part becomes a storage of its own, with no copy made.
        # A plain slice would be saved with the whole ring behind it.
        share: Callable[[Tensor], Tensor] = torch.from_dlpack if filled else torch.clone
        return {"ticks": ticks, "rows": {k: share(v[:filled]) for k, v in self.data.items()}}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.ticks.fill_(state["ticks"])
        for name, rows in state["rows"].items():
            copy_into_corner(self._column(name, rows), rows)


def _layout(spaces: Spaces) -> dict[str, Column]:
    number = Column((), "float32")
    layout = {f"frames{i}": Column(f.shape, f.dtype) for i, f in enumerate(spaces.fields)}
    layout["action"] = Column(spaces.actions.index_shape, "int64")
    layout |= {"reward": number, "discount": number}
    layout["last"] = Column((), "bool")
    if spaces.frame_stack > 1:
        layout["age"] = Column((), "uint8")  # frames since the episode's first, up to the stack
    if spaces.has_masks:
        layout["mask"] = Column(spaces.actions.options, "bool")
    return layout
