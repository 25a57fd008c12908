"""Turns each tick of NumPy envs into tensors, shows it to a learner, and takes its actions."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from dqn.acting import Timestep
from dqn.envs import Spaces, Step
from dqn.learners import Learner


class Actor:
    """Ticks pass through tensors that never move, so that `choose` can be a CUDA graph."""

    def __init__(self, learner: Learner, spaces: Spaces, count: int, clip_rewards: bool) -> None:
        self._learner, self._clip_rewards = learner, clip_rewards
        device = learner.device
        self.state = learner.q_function.start(spaces, count, device, training=True)

        def staging(dtype: str, *shape: int) -> Tensor:
            return torch.zeros(shape, dtype=getattr(torch, dtype), pin_memory=device.type == "cuda")

        host = [staging("float32", 2, count), staging("bool", 2, count)]
        host += [staging("bool", count, *(spaces.actions.options if spaces.has_masks else [0]))]
        host += [staging(field.dtype, count, *field.shape) for field in spaces.fields]
        self._numbers, self._flags, self._mask, *self._frames = (part.numpy() for part in host)
        (reward, discount), (first, last), mask, *frames = moved = [x.to(device) for x in host]
        self._uploads = [(to, of) for to, of in zip(moved, host, strict=True) if to is not of]
        legal = mask if spaces.has_masks else None
        self._step = Timestep(tuple(frames), reward, discount, first, last, legal)
        self._actions = torch.zeros(
            count, *spaces.actions.index_shape, dtype=torch.int64, device=device
        )
        self.choose: Callable[[], None] = self._choose

    def act(self, step: Step) -> np.ndarray:
        for staged, frame in zip(self._frames, step.obs, strict=True):
            staged[:] = frame
        self._numbers[0] = step.reward.clip(-1, 1) if self._clip_rewards else step.reward
        self._numbers[1] = ~(step.terminated | step.life_lost)
        if step.passed is not None:
            self._numbers[1, step.passed] *= -1
        self._flags[0], self._flags[1] = step.first, step.ended
        if step.mask is not None:
            self._mask[:] = step.mask
        for on_device, on_host in self._uploads:
            on_device.copy_(on_host, non_blocking=True)
        self.choose()
        return self._actions.cpu().numpy().copy()

    @torch.no_grad()
    def _choose(self) -> None:
        actions, state = self._learner.act(self.state, self._step)
        self._actions.copy_(actions)
        self.state.copy_(state)
