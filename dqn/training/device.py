"""Chooses the device, and sets torch up for it."""

import contextlib
import gc
import os
import warnings
from collections.abc import Iterator

import torch
from torch import nn

from dqn.common.errors import UserError
from dqn.common.hardware import reuse_freed_memory, usable_cores

# Below this many multiplications in an update, threads cost more than they save.
_WORK_FOR_THREADS = 5e7
# Below this, half of the cores do as well as all, and the envs can step on the other half.
_WORK_FOR_ALL_CORES = 2e8
_MOST_THREADS = 8


def choose_device(name: str) -> torch.device:
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    device = torch.device(name)
    if device.type == "cuda" and (device.index or 0) >= (found := torch.cuda.device_count()):
        reason = f"it sees {found} GPUs" if torch.version.cuda else "it was built without CUDA"
        raise UserError(f"device={name} is not available to torch: {reason}. Use device=cpu.")
    return device


@contextlib.contextmanager
def using_device(device: torch.device, deterministic: bool) -> Iterator[None]:
    """Sets torch up for a run on `device`."""
    prepare_device(device, deterministic)
    yield


def prepare_device(device: torch.device, deterministic: bool) -> None:
    reuse_freed_memory()
    if device.type != "cuda":
        # Adam's averages decay into denormal numbers, on which a CPU is many times slower.
        torch.set_flush_denormal(True)
        return
    if device.index is not None:
        torch.cuda.set_device(device)
    # An earlier run's replay would count as used memory, and push this one's to the host.
    gc.collect()
    torch.cuda.empty_cache()
    # torch's optimizers say this of the eager calls that come before a capture.
    warnings.filterwarnings("ignore", "This instance was constructed with capturable=True")
    torch.backends.cuda.matmul.allow_tf32 = True
    torch.backends.cudnn.benchmark = not deterministic
    if deterministic:
        os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
        torch.use_deterministic_algorithms(True)


def choose_threads(setting: int | str, network: nn.Module, batch_size: int) -> int:
    if isinstance(setting, int) and setting > 0:
        return min(setting, usable_cores())
    weights = list(network.parameters())
    convolves = any(isinstance(module, nn.Conv2d) for module in network.modules())
    # A convolution uses each of its weights many times.
    work = sum(weight.numel() for weight in weights) * batch_size * (5 if convolves else 1)
    if weights[0].is_cuda or work < _WORK_FOR_THREADS:
        return 1
    cores = usable_cores() if work >= _WORK_FOR_ALL_CORES else max(1, usable_cores() // 2)
    return min(cores, _MOST_THREADS)
