"""Choosing a device that works, and leaving the process as a run found it."""

import contextlib
import os
import sys
import warnings

import pytest
import torch

from dqn.common.errors import UserError
from dqn.training.device import choose_device, using_device


@pytest.fixture(params=["no kernels", "old driver"])
def reason(request, monkeypatch):
    """Makes torch act as it does beside a GPU that it cannot use."""

    def too_old():
        warnings.warn(
            "CUDA initialization: The NVIDIA driver is too old.\nUpdate it.", stacklevel=1
        )
        return False

    def no_kernels(*arguments, **options):
        raise RuntimeError("CUDA error: no kernel image is available\nCompile with ...")

    if request.param == "old driver":
        monkeypatch.setattr(torch.cuda, "is_available", too_old)
        return "driver is too old"
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch, "ones", no_kernels)
    return "no kernel image is available"


def test_auto_passes_over_a_gpu_that_does_not_work_with_one_line(reason):
    lines = []
    assert choose_device("auto", lines.append).type == "cpu"
    [line] = "\n".join(lines).splitlines()
    assert reason in line


def test_a_gpu_that_does_not_work_is_refused_when_asked_for(reason):
    with pytest.raises(UserError, match=f"device=cuda is not available.*{reason}. Use device=cpu"):
        choose_device("cuda")


def test_auto_says_nothing_where_there_is_no_gpu(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    assert choose_device("auto", pytest.fail).type == "cpu"


@pytest.fixture(params=["cpu", "pretended", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request, monkeypatch):
    if request.param == "pretended":  # torch's flags for CUDA exist without it.
        monkeypatch.setattr(torch.cuda, "device", contextlib.nullcontext)
    return torch.device("cpu" if request.param == "cpu" else "cuda")


def process_state():
    on_gpu = torch.cuda.get_rng_state().tolist() if torch.cuda.is_available() else None
    return {
        "threads": torch.get_num_threads(),
        "denormal": sys.float_info.min / 2,
        "tf32": (torch.backends.cuda.matmul.allow_tf32, torch.backends.cuda.matmul.fp32_precision),
        "benchmark": torch.backends.cudnn.benchmark,
        "deterministic": torch.are_deterministic_algorithms_enabled(),
        "environment": dict(os.environ),
        "filters": list(warnings.filters),
        "generators": (torch.get_rng_state().tolist(), on_gpu),
    }


@pytest.mark.parametrize("deterministic", [False, True])
def test_a_run_leaves_the_process_as_it_was_even_if_it_fails(device, deterministic):
    torch.use_deterministic_algorithms(False)  # The imports behind it add to the environment.
    before = process_state()
    with pytest.raises(KeyError), using_device(device, deterministic):
        torch.set_num_threads(2)
        torch.manual_seed(5)
        during = process_state()
        raise KeyError
    assert process_state() == before
    if device.type == "cuda":
        assert during["tf32"] == (True, "tf32")
        assert (during["deterministic"], during["benchmark"]) == (deterministic, not deterministic)


def test_a_caller_who_flushes_denormals_goes_on_doing_so():
    if not torch.set_flush_denormal(True):
        pytest.skip("this processor cannot flush them")
    try:
        with using_device(torch.device("cpu"), False):
            pass
        assert (torch.tensor(2e-38) / 4).item() == 0
    finally:
        torch.set_flush_denormal(False)


@pytest.mark.skipif(not hasattr(torch.backends, "python_native"), reason="needs torch 2.13")
def test_no_kernel_that_needs_a_compiler_is_used_on_a_gpu(monkeypatch):
    native = torch.backends.python_native
    monkeypatch.setattr(type(native), "available_dsls", ["triton"])  # as in a CUDA build
    monkeypatch.setattr(torch.cuda, "device", contextlib.nullcontext)
    with using_device(torch.device("cuda"), False):
        assert not native.triton.enabled
    assert native.triton.enabled
