"""Shows each tick of the envs to a learner, and takes its actions."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from dqn.envs import Spaces, Step
from dqn.learners import Learner
from dqn.replay import Timestep
from dqn.training.history import History


class Actor:
    """Ticks pass through tensors that never move, so that `choose` can be a CUDA graph."""

    def __init__(self, learner: Learner, spaces: Spaces, count: int, clip_rewards: bool) -> None:
        self._learner, self._clip_rewards = learner, clip_rewards
        device = learner.device
        self.history = History(spaces, count, device)

        def staging(dtype: str, *shape: int) -> Tensor:
            return torch.zeros(shape, dtype=getattr(torch, dtype), pin_memory=device.type == "cuda")

        host = [staging("float32", count), staging("bool", 3 + spaces.two_player, count)]
        host += [staging("bool", count, spaces.actions.count if spaces.masked else 0)]
        host += [staging(field.dtype, count, *field.shape) for field in spaces.fields]
        self._reward, self._flags, self._mask, *self._frames = (part.numpy() for part in host)
        reward, flags, mask, *frames = moved = [part.to(device) for part in host]
        self._uploads = [(to, of) for to, of in zip(moved, host, strict=True) if to is not of]
        terminal, last, first, *passed = flags
        self._step = Timestep(
            tuple(frames), reward, terminal, last, first, mask if spaces.masked else None, *passed
        )
        self._actions = torch.zeros(count, dtype=torch.int64, device=device)
        self.choose: Callable[[], None] = self._choose

    def act(self, step: Step) -> np.ndarray:
        for staged, frame in zip(self._frames, step.obs, strict=True):
            staged[:] = frame
        self._reward[:] = step.reward.clip(-1, 1) if self._clip_rewards else step.reward
        self._flags[:3] = step.terminated | step.life_lost, step.ended, step.first
        if self._step.passed is not None:
            self._flags[3] = step.passed
        if step.mask is not None:
            self._mask[:] = step.mask
        for on_device, on_host in self._uploads:
            on_device.copy_(on_host, non_blocking=True)
        self.choose()
        return self._actions.cpu().numpy().copy()

    @torch.no_grad()
    def _choose(self) -> None:
        step = self._step
        self._actions.copy_(self._learner.act(step, self.history.push(step.frames, step.first)))
