"""Keeps what a user's callback only looks at from changing the run."""

import contextlib
import zlib
from collections import Counter
from collections.abc import Iterator

import torch

from dqn.training.loop import Loop


class Isolation:
    """Lends the networks to callbacks, and gives each call random draws of its own."""

    def __init__(self, loop: Loop) -> None:
        self._loop, self._generators = loop, [torch.default_generator]
        if (device := loop.learner.device).type == "cuda":
            index = torch.cuda.current_device() if device.index is None else device.index
            self._generators.append(torch.cuda.default_generators[index])
        self._moment, self._calls = (0, 0), Counter[tuple[str, str]]()

    @contextlib.contextmanager
    def around(self, name: str, event: str) -> Iterator[None]:
        """For one call of the method `event` of the callback `name`."""
        states = [generator.get_state() for generator in self._generators]
        with self._loop.paused(), self._loop.learner.surgery.lent():
            seed = self._seed(name, event)
            for generator in self._generators:
                generator.manual_seed(seed)
            try:
                yield
            finally:
                for generator, state in zip(self._generators, states, strict=True):
                    generator.set_state(state)

    def _seed(self, name: str, event: str) -> int:
        """It depends on where the run stands and on nothing before, so a resume draws the same."""
        moment = self._loop.clock.ticks, self._loop.learner.updates
        if moment != self._moment:
            self._moment, self._calls = moment, Counter()
        self._calls[name, event] += 1
        key = self._loop.envs.seeds, moment, name, event, self._calls[name, event]
        return zlib.crc32(repr(key).encode())
