"""The one store of experience: a ring of rows, time × env, each holding a single frame."""

import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from dqn.envs.spaces import Spaces
from dqn.replay.batch import Batch, Rows, Timestep
from dqn.replay.returns import Window, n_step_return
from dqn.replay.room import place, zeros

_SAMPLER_BYTES_PER_ROW = 24  # what the largest built-in sampler adds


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
        n_step: The length of a transition.
        gamma: The discount.
        members: The number of seeds.
        device: Where it is kept, if it fits there.
        capacity_key: The setting to name if it fits nowhere.
        cut_returns: Ends a window before an action that was not greedy (Watkins, 1989).
        columns: Further columns, whose values `add` takes by name.

    Attributes:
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
        n_step: int = 1,
        gamma: float = 0.99,
        members: int = 1,
        device: torch.device | str = "cpu",
        capacity_key: str = "replay.capacity",
        cut_returns: bool = False,
        columns: Mapping[str, Column] | None = None,
    ) -> None:
        self.cut_returns = cut_returns and n_step > 1
        self.envs, self.members, self.width = envs, members, envs * members
        # Two ticks at least, since one may hold nothing but last observations.
        self.live_ticks = max(2, math.ceil(capacity / envs))
        self.length = self.live_ticks + n_step + spaces.frame_stack
        self.size = self.length * self.width

        self._layout = _layout(spaces, self.cut_returns) | dict(columns or {})
        row_bytes = sum(column.nbytes for column in self._layout.values())
        self.nbytes = self.size * (row_bytes + _SAMPLER_BYTES_PER_ROW)
        self._allocate(torch.device(device), capacity, capacity_key)
        self.data["last"].fill_(True)  # so that unwritten rows start nothing
        self._set_up(spaces, n_step, gamma)

    def _allocate(self, device: torch.device, capacity: int, key: str) -> None:
        self.device = place(self.nbytes, device, capacity, key)
        self.data = {
            name: zeros((self.size, *shape), kind, self.device)
            for name, (shape, kind) in self._layout.items()
        }

    def _set_up(self, spaces: Spaces, n_step: int, gamma: float) -> None:
        self.spaces = spaces
        self.n_step, self.stack, device = n_step, spaces.frame_stack, self.device
        self._frames = [f"frames{index}" for index in range(len(spaces.fields))]
        self.ticks = torch.zeros((), dtype=torch.int64, device=device)
        lags = torch.tensor([0, 1, n_step, n_step + self.live_ticks], device=device)
        self._lagged_columns = self._steps(0, self.width) - lags[:, None] * self.width
        # As tensors, because torch would turn a Python number into one at every use.
        self._size, self._zero = self._steps(0, 1) + self.size, torch.zeros(1, device=device)
        self._next = self._steps(0, 1) + self.width
        self._stack_ages = -self._steps(1 - self.stack, 1)
        self._powers = (gamma ** self._steps(0, n_step + 1).double()).float()

    def _steps(self, start: int, stop: int) -> Tensor:
        return torch.arange(start, stop, device=self.device)

    def add(self, step: Timestep, action: Tensor, **columns: Tensor) -> tuple[Rows, Rows]:
        """Store a tick. Returns the rows whose window is now whole, and those that expire.

        With `cut_returns`, the column `explored` [width] says which actions were not greedy.
        """
        lagged = torch.add(self._lagged_columns, self.ticks, alpha=self.width) % self.size
        now = lagged[0]
        values = dict(zip(self._frames, step.frames, strict=True))
        values |= {"action": action, "reward": step.reward}
        values |= {"terminal": step.terminal, "last": step.last} | columns
        if step.mask is not None:
            values["mask"] = step.mask
        if step.passed is not None:
            values["passed"] = step.passed
        if self.stack > 1:
            age = (self.data["age"].index_select(0, lagged[1]) + 1).clamp_(max=self.stack)
            values["age"] = age.masked_fill_(step.first.to(self.device), 0)
        for name, value in values.items():
            self._write(name, now, value.to(self.device))
        self.ticks += 1
        changed = lagged[2:].view(2, self.members, self.envs)
        valid = self.can_start(changed)
        return Rows(changed[0], valid[0]), Rows(changed[1], valid[1])

    def _write(self, name: str, rows: Tensor, value: Tensor) -> None:
        self.data[name].index_copy_(0, rows, value)

    def settle(self) -> list[Rows]:
        """Do the host's part of the last `add`. Returns any rows that have to expire early."""
        return []

    def expire(self, start: int, stop: int) -> list[Rows]:
        """Let the ticks from `start` to `stop` expire early. Returns the rows of those in use."""
        expired = []
        for tick in range(max(start, int(self.ticks) - self.n_step - self.live_ticks), stop):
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
        """The rows [B, stop − start] of the same envs, from `start` ticks after `rows` [B]."""
        return (rows.unsqueeze(1) + self._steps(start, stop) * self.width).remainder_(self._size)

    def take(self, name: str, rows: Tensor) -> Tensor:
        """A copy of what the column `name` holds at `rows` [...], as [..., *its shape]."""
        column = self.data[name]
        if column.ndim == 1:
            return column.take(rows)
        return column.index_select(0, rows.flatten()).view(*rows.shape, *column.shape[1:])

    def mask(self, rows: Tensor) -> Tensor | None:
        """The legal actions [B, A] at `rows` [B], or None if the env has no masks."""
        return self.take("mask", rows) if "mask" in self.data else None

    def window(self, rows: Tensor) -> Window:
        """The `n_step` steps that follow each of `rows` [B]."""
        after = self.around(rows, 1, self.n_step + 1)
        cut = self.take("last", after)
        if self.cut_returns:
            cut |= self.take("explored", after)
        passed = self.take("passed", after) if "passed" in self.data else None
        return Window(after, self.take("reward", after), self.take("terminal", after), cut, passed)

    def gather(self, rows: Tensor, window: Window | None = None) -> Batch:
        """The transitions that start at `rows` [B], with raw stacked frames as observations.

        A `window` takes the place of their own.
        """
        next_rows, reward, discount = self.returns(rows, window)
        obs, next_obs = self.stacks(rows), self.stacks(next_rows)
        action, next_action = self.take("action", rows), self.take("action", next_rows)
        mask, next_mask = self.mask(rows), self.mask(next_rows)
        return Batch(obs, action, reward, discount, next_obs, next_action, mask, next_mask)

    def returns(self, rows: Tensor, window: Window | None = None) -> tuple[Tensor, Tensor, Tensor]:
        """`n_step_return` of the window of `rows` [B]: the next rows, rewards and discounts."""
        if window is not None or self.n_step > 1 or "passed" in self.data:
            return n_step_return(window or self.window(rows), self._powers)
        # The same in a third of the kernels, which shows in a small network's update.
        after = (rows + self._next).remainder_(self._size)
        discount = torch.where(self.take("terminal", after), self._zero, self._powers[1:])
        return after, self.take("reward", after), discount

    def stacks(self, rows: Tensor) -> tuple[Tensor, ...]:
        """Each field as [B, stack, ...], oldest frame first, zeros before the episode's start."""
        if self.stack == 1:
            return tuple(self.take(name, rows).unsqueeze(1) for name in self._frames)
        index = self.around(rows, 1 - self.stack, 1)
        seen = self.take("age", rows).unsqueeze(1) >= self._stack_ages
        stacks = tuple(self.take(name, index) for name in self._frames)
        for stack in stacks:
            stack.view(seen.numel(), -1).mul_(seen.view(-1, 1))
        return stacks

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
        for name, tensor in self.data.items():
            rows = state["rows"][name]
            tensor[: len(rows)].copy_(rows)


def _layout(spaces: Spaces, cut_returns: bool) -> dict[str, Column]:
    flag = Column((), "bool")
    layout = {f"frames{i}": Column(f.shape, f.dtype) for i, f in enumerate(spaces.fields)}
    layout |= {"action": Column((), "int64"), "reward": Column((), "float32")}
    layout |= {"terminal": flag, "last": flag}
    if spaces.frame_stack > 1:
        layout["age"] = Column((), "uint8")  # frames since the episode's first, up to the stack
    if cut_returns:
        layout["explored"] = flag
    if spaces.masked:
        layout["mask"] = Column((spaces.actions.count,), "bool")
    if spaces.two_player:
        layout["passed"] = flag
    return layout


MakeRing = Callable[..., Ring]  # from the capacity; the learner's builder knows the rest
