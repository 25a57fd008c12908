"""Which devices compute in bfloat16."""

import torch


def has_bfloat16(device: torch.device) -> bool:
    """Whether `device` has instructions for it. Without them it is many times slower."""
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device) >= (8, 0)
    # Not `mkldnn._is_mkldnn_bf16_supported`, which also counts emulation on any AVX-512.
    try:
        return device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()
    except AttributeError:  # The name is private, and float32 is right on any processor.
        return False
