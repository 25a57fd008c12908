"""The work that every side does: DQN with a target network, Huber loss, Adam and clipping."""

from collections.abc import Callable
from dataclasses import dataclass

from torch import nn

BATCH_SIZE, STEPS_PER_UPDATE = 32, 4
CAPACITY, WARMUP_STEPS, TARGET_PERIOD = 10_000, 256, 1000
LR, GAMMA, EPSILON, MAX_GRAD_NORM = 1e-4, 0.99, 0.05, 10.0

Advance = Callable[[int], None]  # trains for that many more steps


@dataclass(frozen=True)
class Work:
    name: str  # cartpole or pong
    envs: int
    device: str

    @property
    def atari(self) -> bool:
        return self.name == "pong"

    def network(self) -> nn.Sequential:
        """For the sides that do not ship this very network."""
        if not self.atari:
            hidden = [nn.Linear(4, 64), nn.ReLU(), nn.Linear(64, 64), nn.ReLU()]
            return nn.Sequential(*hidden, nn.Linear(64, 2)).to(self.device)
        return nn.Sequential(
            *(nn.Conv2d(4, 32, 8, 4), nn.ReLU(), nn.Conv2d(32, 64, 4, 2), nn.ReLU()),
            *(nn.Conv2d(64, 64, 3), nn.ReLU(), nn.Flatten(-3)),
            *(nn.Linear(3136, 512), nn.ReLU(), nn.Linear(512, 6)),
        ).to(self.device)
