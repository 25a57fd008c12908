"""Where a ring fits, and the refusal of one that fits nowhere."""

import math

import numpy as np
import torch
from torch import Tensor

from dqn.common.errors import UserError
from dqn.common.hardware import free_host_memory, in_units
from dqn.envs.spaces import Spaces

_GPU_SHARE = 0.8  # of free GPU memory; the rest is left to the networks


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


def place(nbytes: int, device: torch.device, capacity: int, key: str) -> torch.device:
    """The training device if the ring fits there, or else the host."""
    _require(nbytes, capacity, key)
    return roomiest(nbytes, device)


def roomiest(nbytes: int, device: torch.device) -> torch.device:
    if device.type == "cuda" and nbytes <= _GPU_SHARE * torch.cuda.mem_get_info(device)[0]:
        return device
    return torch.device("cpu")


def zeros(shape: tuple[int, ...], dtype: str, device: torch.device) -> Tensor:
    if device.type == "cpu":
        # NumPy's zeros take no memory or time until written, so a short run starts at once.
        return torch.from_numpy(np.zeros(shape, dtype))
    return torch.zeros(shape, dtype=getattr(torch, dtype), device=device)
