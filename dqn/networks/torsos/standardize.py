"""Takes the unchanging background out of images."""

import torch
from torch import Tensor, nn

from dqn.networks.encoder import Shape

_SAMPLED_ROWS = 16  # of each batch; more would only cost time
_SLOWEST_RATE = 1e-3
_LEAST_VARIANCE = 1e-4


class Standardize(nn.Module):
    """(image − the mean image) / the spread about it, both averaged over recent updates.

    What moves in a game is often a few faint pixels. Beside a bright background they hardly
    reach the features, and a network spends most of a short run on finding them.
    """

    def __init__(self, input_shape: Shape) -> None:
        super().__init__()
        channels, height, width = input_shape
        self.mean = nn.Buffer(torch.zeros(height, width, channels))
        self.variance, self.count = nn.Buffer(torch.ones(())), nn.Buffer(torch.zeros(()))

    def forward(self, images: Tensor) -> Tensor:
        pixels = images.permute(0, 2, 3, 1)
        if self.training:
            sample = pixels[:: max(1, len(pixels) // _SAMPLED_ROWS)].detach().float()
            rate = self.count.add_(1).reciprocal().clamp(min=_SLOWEST_RATE)
            self.mean.add_(rate * (sample.mean(0) - self.mean))
            self.variance.add_(rate * ((sample - self.mean).pow_(2).mean() - self.variance))
        scale = (self.variance + _LEAST_VARIANCE).rsqrt()
        return torch.addcmul(self.mean * -scale, pixels, scale).permute(0, 3, 1, 2)
