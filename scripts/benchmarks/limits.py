"""What bounds any DQN on this machine: the emulator alone, and the gradient step alone."""

import numpy as np
import torch

from benchmarks import work as same
from benchmarks.work import Advance, Work
from dqn.envs import AtariEnv
from dqn.envs.builtin.atari import AtariBackend


def emulator(work: Work) -> Advance:
    pool = AtariBackend(AtariEnv("pong", "classic"), work.envs).emulator
    pool.reset(seed=0)
    rng = np.random.default_rng(0)

    def advance(steps: int) -> None:
        for _ in range(steps // work.envs):
            pool.step(rng.integers(6, size=work.envs))

    return advance


def gradient_step(work: Work, target_pass: bool = False) -> Advance:
    """Forward, backward and fused Adam on one fixed batch. DQN also needs a `target_pass`."""
    network = work.network().to(memory_format=torch.channels_last)  # type: ignore[call-overload]
    batch = torch.rand(same.BATCH_SIZE, 84, 84, 4, device=work.device).permute(0, 3, 1, 2)
    optimizer = torch.optim.Adam(network.parameters(), same.LR, fused=True)

    def advance(steps: int) -> None:
        for _ in range(steps // same.STEPS_PER_UPDATE):
            with torch.no_grad():
                target = network(batch) + 1 if target_pass else 1
            optimizer.zero_grad()
            (network(batch) - target).square().mean().backward()
            optimizer.step()

    return advance
