"""The one store of experience: a ring of rows, time × env, each holding a single frame."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from dqn.common.errors import UserError
from dqn.common.hardware import free_host_memory, in_units
from dqn.envs.spaces import Spaces

_SAMPLER_BYTES_PER_ROW = 24  # what the largest built-in sampler adds
_GPU_SHARE = 0.8  # of free GPU memory; the rest is left to the networks


class Timestep(NamedTuple):
    """One tick of all envs: what they show, and what came with it."""

    frames: tuple[Tensor, ...]
    reward: Tensor
    terminal: Tensor  # nothing is bootstrapped from here
    last: Tensor  # the episode ends here, so no transition starts here
    first: Tensor
    mask: Tensor | None


class Batch(NamedTuple):
    """B transitions of m steps each. m is `n_step`, or less where an episode or a return is cut.

    A row's target is `reward + discount ·` the value of `next_obs`.

    Attributes:
        obs: The observations as floats: vectors [B, D], images [B, C, H, W], or a dict of these.
        action: The index of the action taken, [B].
        reward: The discounted sum of the m rewards, [B].
        discount: `gamma` to the power m, or 0 if the episode terminated, [B].
        next_obs: The observations m steps later, in the form of `obs`.
        next_action: The index of the action taken on `next_obs`, [B].
        mask: Which of the A actions are legal on `obs`, [B, A], or None if the env has no masks.
        next_mask: The same for `next_obs`.
    """

    obs: Any
    action: Tensor
    reward: Tensor
    discount: Tensor
    next_obs: Any
    next_action: Tensor
    mask: Tensor | None
    next_mask: Tensor | None


class Rows(NamedTuple):
    """One tick's rows, as [members, envs], and which of them start a transition."""

    rows: Tensor
    valid: Tensor


class Ring:
    """Keeps the last `capacity` rows of each member that can start a transition.

    Row `slot · width + column` is one env at one tick; member m has the columns from m · envs.
    Stacks and n-step windows are put together in `gather`. No method waits for the device.
    With `cut_returns`, a window ends before an action that was not greedy (Watkins, 1989).
    """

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
    ) -> None:
        self.cut_returns = cut_returns and n_step > 1
        self.envs, self.members, self.n_step = envs, members, n_step
        self.width, self.stack = envs * members, spaces.frame_stack
        # Two ticks at least, since one may hold nothing but last observations.
        self.live_ticks = max(2, math.ceil(capacity / envs))
        self.length = self.live_ticks + n_step + self.stack
        self.size = self.length * self.width

        layout = {f"frames{i}": (f.shape, f.dtype) for i, f in enumerate(spaces.fields)}
        self._frames = list(layout)
        layout |= {"action": ((), "int64"), "reward": ((), "float32")}
        layout |= {"terminal": ((), "bool"), "last": ((), "bool")}
        if self.stack > 1:
            layout["age"] = ((), "uint8")  # frames since the episode's first, up to the stack
        if self.cut_returns:
            layout["explored"] = ((), "bool")
        if spaces.masked:
            layout["mask"] = ((spaces.actions.count,), "bool")
        row_bytes = sum(
            math.prod(shape) * np.dtype(kind).itemsize for shape, kind in layout.values()
        )
        self.nbytes = self.size * (row_bytes + _SAMPLER_BYTES_PER_ROW)
        self.device = device = _place(self.nbytes, torch.device(device), capacity, capacity_key)
        self.data = {
            name: _zeros((self.size, *shape), kind, device)
            for name, (shape, kind) in layout.items()
        }
        self.data["last"].fill_(True)  # so that unwritten rows start nothing
        self.ticks = torch.zeros((), dtype=torch.int64, device=device)

        def steps(start: int, end: int) -> Tensor:
            return torch.arange(start, end, device=device)

        lags = torch.tensor([0, 1, n_step, n_step + self.live_ticks], device=device)
        self._lagged_columns = steps(0, self.width) - lags[:, None] * self.width
        # As tensors, because torch would turn a Python number into one at every use.
        self._size, self._zero = steps(self.size, self.size + 1), torch.zeros(1, device=device)
        self._window = steps(1, n_step + 1) * self.width
        self._stack_rows = steps(1 - self.stack, 1) * self.width
        self._stack_ages = -steps(1 - self.stack, 1)
        self._window_steps = steps(0, n_step)
        powers = (gamma ** steps(0, n_step + 1).double()).float()
        self._reward_weights, self._discounts = powers[:-1], powers[1:]

    def add(
        self, step: Timestep, action: Tensor, explored: Tensor | None = None
    ) -> tuple[Rows, Rows]:
        """Store a tick. Returns the rows whose window is now whole, and those that expire.

        `explored` [width] says which actions were not greedy. It counts only with `cut_returns`.
        """
        lagged = torch.add(self._lagged_columns, self.ticks, alpha=self.width) % self.size
        now = lagged[0]
        values = dict(zip(self._frames, step.frames, strict=True))
        values |= {"action": action, "reward": step.reward}
        values |= {"terminal": step.terminal, "last": step.last}
        if self.cut_returns and explored is not None:
            values["explored"] = explored
        if step.mask is not None:
            values["mask"] = step.mask
        if self.stack > 1:
            age = (self.data["age"].index_select(0, lagged[1]) + 1).clamp_(max=self.stack)
            values["age"] = age.masked_fill_(step.first.to(self.device), 0)
        for name, value in values.items():
            self.data[name].index_copy_(0, now, value.to(self.device))
        self.ticks += 1
        changed = lagged[2:].view(2, self.members, self.envs)
        valid = self.can_start(changed)
        return Rows(changed[0], valid[0]), Rows(changed[1], valid[1])

    def can_start(self, rows: Tensor) -> Tensor:
        return ~self.data["last"].take(rows)

    def gather(self, rows: Tensor, device: torch.device | None = None) -> Batch:
        """The transitions that start at `rows` [B], with raw stacked frames as observations."""
        data = self.data
        if self.n_step == 1:
            next_rows = (rows + self._window).remainder_(self._size)
            reward = data["reward"].take(next_rows)
            discount = torch.where(data["terminal"].take(next_rows), self._zero, self._discounts)
        else:
            window = (rows.unsqueeze(1) + self._window).remainder_(self._size)
            terminal = data["terminal"].take(window)
            stops = terminal | data["last"].take(window)
            if self.cut_returns:
                stops |= data["explored"].take(window)
            end = torch.where(stops, self._window_steps, self.n_step - 1).amin(1, keepdim=True)
            next_rows = window.gather(1, end).squeeze(1)
            rewards = data["reward"].take(window) * (self._window_steps <= end)
            # Not a matrix product, which a GPU may round to TF32.
            reward = (rewards * self._reward_weights).sum(1)
            discount = (self._discounts.take(end) * ~terminal.gather(1, end)).squeeze(1)

        def moved(tensor: Tensor) -> Tensor:
            return tensor if device in (None, self.device) else tensor.to(device)

        def state(at: Tensor) -> tuple[tuple[Tensor, ...], Tensor, Tensor | None]:
            mask = moved(data["mask"].index_select(0, at)) if "mask" in data else None
            return tuple(map(moved, self.stacks(at))), moved(data["action"].take(at)), mask

        (obs, action, mask), (next_obs, next_action, next_mask) = state(rows), state(next_rows)
        return Batch(
            obs, action, moved(reward), moved(discount), next_obs, next_action, mask, next_mask
        )

    def stacks(self, rows: Tensor) -> tuple[Tensor, ...]:
        """Each field as [B, stack, ...], oldest frame first, zeros before the episode's start."""
        frames = [self.data[name] for name in self._frames]
        if self.stack == 1:
            return tuple(field.index_select(0, rows).unsqueeze(1) for field in frames)
        index = (rows.unsqueeze(1) + self._stack_rows) % self.size
        seen = self.data["age"].take(rows).unsqueeze(1) >= self._stack_ages
        stacks = []
        for field in frames:
            flat = field.view(self.size, -1).index_select(0, index.view(-1))
            stacks.append(flat.mul_(seen.view(-1, 1)).view(*index.shape, *field.shape[1:]))
        return tuple(stacks)

    def to_local(self, rows: Tensor) -> Tensor:
        """Rows [members, B] numbered within each member, from 0 to length · envs."""
        if self.members == 1:
            return rows
        return rows // self.width * self.envs + rows % self.envs

    def from_local(self, local: Tensor) -> Tensor:
        if self.members == 1:
            return local
        first_column = torch.arange(0, self.width, self.envs, device=self.device).unsqueeze(1)
        return local // self.envs * self.width + local % self.envs + first_column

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


def require_room(spaces: Spaces, capacity: int, members: int) -> None:
    """Refuse a replay whose frames alone cannot fit."""
    frame = sum(math.prod(f.shape) * np.dtype(f.dtype).itemsize for f in spaces.fields)
    _require(frame * capacity * members, capacity, "replay.capacity")


def _require(nbytes: int, capacity: int, key: str) -> None:
    # A ring on a GPU needs this room too: each checkpoint copies it through host memory.
    if nbytes > (free := free_host_memory()):
        raise UserError(
            f"a replay of {capacity:,} transitions cannot fit: it needs {in_units(nbytes)} "
            f"({nbytes:,} bytes), and {in_units(free)} of memory is free. Lower {key}."
        )


def _place(nbytes: int, device: torch.device, capacity: int, key: str) -> torch.device:
    """The training device if the ring fits there, or else the host."""
    _require(nbytes, capacity, key)
    if device.type == "cuda" and nbytes <= _GPU_SHARE * torch.cuda.mem_get_info(device)[0]:
        return device
    return torch.device("cpu")


def _zeros(shape: tuple[int, ...], dtype: str, device: torch.device) -> Tensor:
    if device.type == "cpu":
        # NumPy's zeros take no memory or time until written, so a short run starts at once.
        return torch.from_numpy(np.zeros(shape, dtype))
    return torch.zeros(shape, dtype=getattr(torch, dtype), device=device)


MakeRing = Callable[..., Ring]  # from the capacity; the learner's builder knows the rest
