"""CartPole in torch: an example of a vector env that lives on a device and runs as a graph."""

import math
from typing import Any

import numpy as np
import torch
from gymnasium.spaces import Box, Discrete
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space
from torch import Tensor

GRAVITY, FORCE, SECONDS = 9.8, 10.0, 0.02
POLE_MASS, TOTAL_MASS, HALF_POLE = 0.1, 1.1, 0.5
MOST_POSITION, MOST_ANGLE = 2.4, math.radians(12)


class TensorCartPole(VectorEnv[Tensor, Tensor, Any]):
    """Gymnasium's CartPole-v1, for `num_envs` carts at once on `device`."""

    # `step` changes its tensors in place and never looks at their values, so a graph can repeat it.
    capturable = True

    def __init__(
        self, num_envs: int = 4096, device: torch.device | str = "cpu", max_steps: int = 500
    ) -> None:
        self.metadata = {"autoreset_mode": AutoresetMode.SAME_STEP}
        self.num_envs, self.max_steps = num_envs, max_steps
        high = np.array([2 * MOST_POSITION, np.inf, 2 * MOST_ANGLE, np.inf], np.float32)
        self.single_observation_space, self.single_action_space = Box(-high, high), Discrete(2)
        self.observation_space = batch_space(self.single_observation_space, num_envs)
        self.action_space = batch_space(self.single_action_space, num_envs)
        self.state = torch.zeros(num_envs, 4, device=device)
        self.steps = torch.zeros(num_envs, dtype=torch.int32, device=device)
        self.generator = torch.Generator(device)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Tensor, Any]:
        if seed is not None:
            self.generator.manual_seed(seed)
        self.state.copy_(self._starts())
        self.steps.zero_()
        return self.state.clone(), {}

    def step(self, actions: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor, Any]:
        _, speed, angle, spin = self.state.unbind(1)
        cos, sin = angle.cos(), angle.sin()
        push = (FORCE * (2 * actions - 1) + POLE_MASS * HALF_POLE * spin**2 * sin) / TOTAL_MASS
        inertia = HALF_POLE * (4 / 3 - POLE_MASS / TOTAL_MASS * cos**2)
        spin_change = (GRAVITY * sin - cos * push) / inertia
        speed_change = push - POLE_MASS * HALF_POLE / TOTAL_MASS * spin_change * cos
        moved = self.state + SECONDS * torch.stack([speed, speed_change, spin, spin_change], 1)

        self.steps += 1
        terminated = (moved[:, 0].abs() > MOST_POSITION) | (moved[:, 2].abs() > MOST_ANGLE)
        truncated = self.steps >= self.max_steps
        ended = terminated | truncated
        observation = torch.where(ended.unsqueeze(1), self._starts(), moved)
        self.state.copy_(observation)
        self.steps.masked_fill_(ended, 0)
        return observation, torch.ones_like(speed), terminated, truncated, {"final_obs": moved}

    def _starts(self) -> Tensor:
        return torch.empty_like(self.state).uniform_(-0.05, 0.05, generator=self.generator)

    # With these two, a resumed run goes on exactly as an unbroken one would.

    def state_dict(self) -> dict[str, Tensor]:
        return {"state": self.state, "steps": self.steps, "generator": self.generator.get_state()}

    def load_state_dict(self, state: dict[str, Tensor]) -> None:
        self.state.copy_(state["state"])
        self.steps.copy_(state["steps"])
        self.generator.set_state(state["generator"])
