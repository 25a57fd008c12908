"""From the rows that a sampler drew to the batch that a learner gets."""

from typing import Any

from torch import Tensor, nn

from dqn.replay.batch import Batch, Timestep
from dqn.replay.ring import Ring


class Reader(nn.Module):
    """Reads n-step transitions. A subclass may keep columns of its own, and read other windows.

    Attributes:
        on_host: Whether `read` does work that no graph can hold, such as calling the env. It then
            runs before each update, and the rest of the update stays in its graph.
    """

    on_host = False

    def ring_options(self) -> dict[str, Any]:
        """The arguments of `Ring` that it needs, such as `columns`."""
        return {}

    def attach(self, ring: Ring) -> None:
        """Make the buffers that depend on the ring. They are moved to its device after."""
        self.ring = ring

    def note(self, step: Timestep, action: Tensor) -> dict[str, Tensor]:
        """Its own columns' values [envs, ...] for the tick that is about to be stored."""
        return {}

    def read(self, rows: Tensor) -> Batch:
        """The batch for `rows` [B], with raw stacked frames as its observations."""
        return self.ring.gather(rows)
