"""Where a torso computes in bfloat16."""

from typing import Literal

import torch
from torch import nn

from dqn.common.bfloat16 import has_bfloat16
from dqn.networks.encoder import InputShape
from dqn.networks.torsos.kernels import convolves

Precision = Literal["auto", "float32", "bfloat16"]

_LEAST_SIDE = 32  # On smaller images, casting costs what bfloat16 saves.


def usable_precision(precision: Precision, device: torch.device) -> Precision:
    """`precision`, or float32 on a device that would only emulate bfloat16."""
    unknown = device.type not in ("cpu", "cuda")
    return precision if has_bfloat16(device) or (unknown and precision != "auto") else "float32"


def takes_bfloat16(precision: Precision, torso: nn.Module | None, inputs: InputShape) -> bool:
    """`auto` is for convolutions on images alone. A vector may need more than 3 digits."""
    if precision != "auto":
        return precision == "bfloat16"
    shapes = inputs.values() if isinstance(inputs, dict) else [inputs]
    large_images = all(len(shape) == 3 and min(shape[1:]) >= _LEAST_SIDE for shape in shapes)
    return large_images and torso is not None and convolves(torso)
