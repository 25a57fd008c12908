"""Short films of the agents in training, for TensorBoard.

What draws them is imported on use, because it brings Pillow.
"""

import io
from collections.abc import Callable, Iterator

import torch
from torch import Tensor

from dqn.envs import Envs
from dqn.envs.batch import Purpose
from dqn.networks import QFunction
from dqn.training.console import say


class _Member(QFunction):
    """One agent of a population, which answers only for all of its members at once."""

    def __init__(self, whole: QFunction, index: int) -> None:
        super().__init__(whole.encoder, whole.network)
        self._index = index

    def forward(self, stacks: tuple[Tensor, ...]) -> Tensor:
        copies = tuple(torch.cat([stack] * self.network.size) for stack in stacks)
        return super().forward(copies)[self._index, None]


class Clips:
    """Every clip of a seed starts from the same state, on an env and random streams of its own."""

    def __init__(self, training: Envs, q_function: QFunction, steps: int, epsilon: float) -> None:
        from dqn.video.camera import Camera

        self._camera = Camera(training.spec)  # now, so that an env with no pictures is refused now
        self._seeds, self._q = training.seeds, q_function
        self._steps, self._epsilon = steps, epsilon
        self._broken = False

    def gifs(self, device: torch.device, on_tick: Callable[[], None]) -> Iterator[bytes]:
        """One for each member."""
        from dqn.video.writers import gif_writer

        for index, seed in enumerate(() if self._broken else self._seeds):
            file, q = io.BytesIO(), _Member(self._q, index)
            play = (Purpose.REVIEW,), 1, self._steps, self._epsilon, device
            try:
                with gif_writer(file, self._camera.fps) as write:
                    self._camera.film(q, write, seed, *play, on_tick)
            except Exception as error:  # A fault in drawing must not cost the run.
                self._broken = True
                say(f"No more clips, because making one failed: {error!r}. Training goes on.")
                return
            yield file.getvalue()

    def close(self) -> None:
        self._camera.close()
