"""Where a ring fits, and the refusal of one that fits nowhere."""

import numpy as np
import torch
from torch import Tensor

from dqn.common.errors import UserError
from dqn.common.hardware import free_host_memory, in_units

_GPU_SHARE = 0.8  # of free GPU memory; the rest is left to the networks


def require(nbytes: int, capacity: int, key: str, free: int | None = None) -> None:
    """Refuse a replay of `nbytes` if the host has not that much `free`."""
    # A ring on a GPU needs this room too: each checkpoint copies it through host memory.
    if nbytes > (free := free or free_host_memory()):
        raise UserError(
            f"a replay of {capacity:,} transitions cannot fit: it needs {in_units(nbytes)} "
            f"({nbytes:,} bytes), and {in_units(free)} of memory is free. Lower {key}."
        )


def place(nbytes: int, device: torch.device, capacity: int, key: str) -> torch.device:
    """The training device if the ring fits there, or else the host."""
    require(nbytes, capacity, key)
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
