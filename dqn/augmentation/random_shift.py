"""Images moved by a few pixels."""

from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor

from dqn.common.checks import CountOrZero, checked
from dqn.common.errors import UserError
from dqn.networks.encoder import Inputs, InputShape

_PIXELS_PER_PAD = 21  # the published 4 for a side of 84


def shifted(images: Tensor, offsets: Tensor) -> Tensor:
    """`images` [B, C, H, W] as seen from `offsets` [B, 2] further down and right; edges repeat."""
    count, channels, height, width = images.shape

    def steps(length: int) -> Tensor:
        return torch.arange(length, device=images.device)

    rows = (steps(height) + offsets[:, :1]).clamp_(0, height - 1) + steps(count)[:, None] * height
    columns = (steps(width) + offsets[:, 1:]).clamp_(0, width - 1)
    index = rows.unsqueeze(2) * width + columns.unsqueeze(1)
    # Images have their channels innermost, so whole pixels move, and nothing is padded.
    pixels = images.permute(0, 2, 3, 1).reshape(-1, channels)
    if images.is_cuda:  # where index_select gives each of these tiny rows a block of threads
        pixels = pixels.take(torch.add(steps(channels), index.view(-1, 1), alpha=channels))
    else:
        pixels = pixels.index_select(0, index.view(-1))
    return pixels.view(count, height, width, channels).permute(0, 3, 1, 2)


class RandomShift:
    """DrQ (Kostrikov et al., 2020): each image, with all its frames, moves by up to `pad` pixels.

    With no `pad`, the image's size decides. `intensity` also scales it by 1 + intensity · n, for
    a normal n within ±2.
    """

    @checked
    def __init__(
        self,
        input_shape: InputShape,
        pad: CountOrZero | None = None,
        intensity: Annotated[float, Field(ge=0, lt=0.5)] = 0.0,
    ) -> None:
        shapes = input_shape.values() if isinstance(input_shape, dict) else [input_shape]
        sides = [min(shape[1:]) for shape in shapes if len(shape) == 3]
        if not sides:
            raise UserError(
                "augmentation=random_shift needs an image, but the observation has shape "
                f"{input_shape}. Use augmentation=none."
            )
        if pad is not None and pad >= min(sides):
            raise UserError(
                f"augmentation.pad={pad} would shift an image of {min(sides)} pixels out of sight."
            )
        self.pad, self.intensity = pad, intensity
        named = input_shape if isinstance(input_shape, dict) else {}
        self._images = [name for name, shape in named.items() if len(shape) == 3]

    def __call__(self, inputs: Inputs) -> Inputs:
        if isinstance(inputs, dict):
            return inputs | {name: self._changed(inputs[name]) for name in self._images}
        return self._changed(inputs)

    def _changed(self, images: Tensor) -> Tensor:
        if images.ndim == 5:  # A team has one for each agent.
            return self._changed(images.flatten(0, 1)).unflatten(0, images.shape[:2])
        count, device = len(images), images.device
        usual = max(1, round(min(images.shape[2:]) / _PIXELS_PER_PAD))
        pad = usual if self.pad is None else self.pad
        images = shifted(images, torch.randint(-pad, pad + 1, (count, 2), device=device))
        if not self.intensity:
            return images
        noise = torch.randn(count, 1, 1, 1, device=device).clamp_(-2, 2)
        return images.mul_(1 + self.intensity * noise)
