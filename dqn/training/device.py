"""Chooses the device, and sets torch up for it."""

import contextlib
import gc
import os
import sys
import warnings
from collections.abc import Callable, Iterator

import torch
from torch import nn

from dqn.common.errors import UserError, first_line
from dqn.common.hardware import reusing_freed_memory, usable_cores

# Below this many multiplications in an update, threads cost more than they save.
_WORK_FOR_THREADS = 5e7
# Below this, half of the cores do as well as all, and the envs can step on the other half.
_WORK_FOR_ALL_CORES = 2e8
# Below this, a graph shares its kernels out between two cores, which beats splitting each one.
_WORK_FOR_TWO_CORES = 5e8
_MOST_THREADS = 8
_CUBLAS_WORKSPACE = "CUBLAS_WORKSPACE_CONFIG"


def _to_stderr(message: str) -> None:
    print(message, file=sys.stderr)


def choose_device(name: str, say: Callable[[str], None] = _to_stderr) -> torch.device:
    """The device called `name`, once it is known to work. `auto` prefers a GPU to the CPU."""
    device = torch.device("cuda" if name == "auto" else name)
    if device.type != "cuda":
        return device
    # Of a driver that is too old, or a card that it has no kernels for, torch only warns.
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        found = torch.cuda.device_count() if torch.cuda.is_available() else 0
        present = (device.index or 0) < found
        failure = _failure_on(device) if present else None
    if present and failure is None:
        return device
    reason = failure or (first_line(caught[0].message) if caught else None)
    if name == "auto":
        if reason:
            say(f"Using the CPU, because torch cannot use the GPU: {reason}.")
        return torch.device("cpu")
    absent = f"it sees {found} GPUs" if torch.version.cuda else "it was built without CUDA"
    raise UserError(f"device={name} is not available to torch: {reason or absent}. Use device=cpu.")


def _failure_on(device: torch.device) -> str | None:
    try:
        torch.ones(1, device=device).add_(1).item()
    except Exception as error:  # CUDA's start-up raises several unrelated kinds.
        return first_line(error)
    return None


@contextlib.contextmanager
def using_device(device: torch.device, deterministic: bool) -> Iterator[None]:
    """Sets the process up for a run on `device`, and puts it back on leaving.

    That includes what the run itself sets: torch's thread count and its global generators.
    """
    with contextlib.ExitStack() as undo:
        undo.enter_context(warnings.catch_warnings())
        undo.enter_context(reusing_freed_memory())
        undo.callback(torch.set_num_threads, torch.get_num_threads())
        if device.type == "cuda":
            _set_cuda_up(device, deterministic, undo)
        else:
            # Adam's averages decay into denormal numbers, on which a CPU is many times slower.
            undo.callback(torch.set_flush_denormal, flushes_denormals())
            torch.set_flush_denormal(True)
        if torch.cuda.is_initialized():
            undo.callback(torch.cuda.set_rng_state_all, torch.cuda.get_rng_state_all())
        else:
            # A seed waits for CUDA to start, and the run's would take the place of the caller's.
            undo.callback(torch.cuda.manual_seed_all, torch.initial_seed())
        undo.callback(torch.set_rng_state, torch.get_rng_state())
        yield


def flushes_denormals() -> bool:
    """torch cannot say, but the setting is the processor's, so Python's own numbers show it."""
    return sys.float_info.min / 2 == 0


def _set_cuda_up(device: torch.device, deterministic: bool, undo: contextlib.ExitStack) -> None:
    undo.enter_context(torch.cuda.device(device))
    # An earlier run's replay would count as used memory, and push this one's to the host.
    gc.collect()
    torch.cuda.empty_cache()
    undo.callback(torch.cuda.empty_cache)
    # torch's optimizers say this of the eager calls that come before a capture.
    warnings.filterwarnings("ignore", "This instance was constructed with capturable=True")
    matmul, cudnn = torch.backends.cuda.matmul, torch.backends.cudnn
    if matmul.fp32_precision != "tf32":
        # torch has two switches, and raises if they disagree. The older one sets both.
        undo.callback(setattr, matmul, "fp32_precision", matmul.fp32_precision)
        undo.callback(setattr, matmul, "allow_tf32", False)
        matmul.allow_tf32 = True
    undo.callback(setattr, cudnn, "benchmark", cudnn.benchmark)
    cudnn.benchmark = not deterministic
    if deterministic:
        if _CUBLAS_WORKSPACE not in os.environ:
            undo.callback(os.environ.pop, _CUBLAS_WORKSPACE, None)
            os.environ[_CUBLAS_WORKSPACE] = ":4096:8"
        undo.callback(
            torch.use_deterministic_algorithms,
            torch.are_deterministic_algorithms_enabled(),
            warn_only=torch.is_deterministic_algorithms_warn_only_enabled(),
        )
        torch.use_deterministic_algorithms(True)
    # From 2.13, torch sends some operations to kernels that it builds on first use, such as the
    # outer products of several seeds' gradients to Triton. That needs a C compiler.
    if native := getattr(torch.backends, "python_native", None):
        for language in native.available_dsls:
            undo.enter_context(getattr(native, language).disabled())


def choose_threads(setting: int | str, network: nn.Module, batch_size: int) -> int:
    if isinstance(setting, int) and setting > 0:
        return min(setting, usable_cores())
    weights = list(network.parameters())
    convolves = any(isinstance(module, nn.Conv2d) for module in network.modules())
    # A convolution uses each of its weights many times.
    work = sum(weight.numel() for weight in weights) * batch_size * (5 if convolves else 1)
    if weights[0].is_cuda or work < _WORK_FOR_THREADS:
        return 1
    if usable_cores() == 2 and work < _WORK_FOR_TWO_CORES:
        return 1
    cores = usable_cores() if work >= _WORK_FOR_ALL_CORES else max(1, usable_cores() // 2)
    return min(cores, _MOST_THREADS)
