"""Small vector envs of tensors, whose every step is known."""

import numpy as np
import torch
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete
from gymnasium.vector import AutoresetMode, VectorEnv, VectorWrapper
from torch.utils._pytree import tree_map_only


class Timed(VectorEnv):
    """Keeps the time, and resets in `mode`: "final", "lost" (with no last observation) or "next".

    A subclass gives `look`, `move` and `limit`. It has no `state_dict`, and is not capturable.
    """

    single_action_space = Discrete(2)
    flags_both = False  # at a termination that falls on the time limit

    def __init__(self, num_envs=8, mode="final", device="cpu"):
        self.num_envs, self.mode = num_envs, mode
        declared = AutoresetMode.NEXT_STEP if mode == "next" else AutoresetMode.SAME_STEP
        self.metadata = {"autoreset_mode": declared}
        self.index = torch.arange(num_envs, device=device)

    def reset(self, *, seed=None, options=None):
        self.time, self.over = torch.zeros_like(self.index), self.index < 0
        return self.look()

    def step(self, actions):
        reward, terminated = self.move(actions)
        self.time = self.time + 1
        truncated = (self.time >= self.limit) & (~terminated | self.flags_both)
        if self.mode == "next":
            self.time = self.time * ~self.over
            reward, terminated, truncated = (
                x * ~self.over for x in (reward, terminated, truncated)
            )
            self.over = terminated | truncated
        final, final_info = self.look()
        if self.mode != "next":
            self.time = self.time * ~(terminated | truncated)
        observation, info = self.look()
        if self.mode == "final":
            info |= {"final_obs": final, "final_info": final_info}
        return observation, reward, terminated, truncated, info


class Wheel(Timed):
    """Three states in a circle. Action 0 goes on to the next, and action 1 ends the episode.

    Env i starts in state i % `starts`.
    """

    single_observation_space = Discrete(3)
    REWARDS = ((0.0, 1.0), (2.0, -1.0), (-1.0, 3.0))

    def __init__(self, num_envs=8, mode="final", limit=4, starts=1):
        super().__init__(num_envs, mode)
        self.limit, self.starts, self.rewards = limit, starts, torch.tensor(self.REWARDS)

    def look(self):
        return (self.index % self.starts + self.time) % 3, {}

    def move(self, actions):
        return self.rewards[self.look()[0], actions], actions == 1

    @classmethod
    def exact(cls, gamma):
        q = np.zeros((3, 2))
        for _ in range(200):
            q = cls.REWARDS + gamma * np.roll(q.max(1), -1)[:, None] * [1, 0]
        return q


class Coin(Timed):
    """Each step pays 1, and terminates with a `chance`. The second meets the time limit."""

    single_observation_space, limit, flags_both = Discrete(3), 2, True

    def __init__(self, num_envs, mode, chance):
        super().__init__(num_envs, mode)
        self.chance = chance

    def look(self):
        return self.index * 0, {}

    def move(self, actions):
        return torch.ones(self.num_envs), torch.rand(self.num_envs) < self.chance(self.time)


class Counting(Timed):
    """Env i shows (i, time + 1) and pays time + 1. After 1 + i // 2 steps it terminates if i is
    even, and meets its time limit if i is odd. Only the action time % 3 is forbidden.
    """

    single_observation_space, single_action_space = Box(0, 100, (2,)), Discrete(3)

    def __init__(self, num_envs=8, mode="final", device="cpu"):
        super().__init__(num_envs, mode, device)
        self.limit = 1 + self.index // 2

    def look(self):
        mask = torch.arange(3, device=self.time.device) != self.time.unsqueeze(1) % 3
        info = {"action_mask": mask, "is_success": self.time == 2}
        return torch.stack([self.index, self.time + 1], 1).float(), info

    def move(self, actions):
        assert actions.is_meta or (self.over | (actions != self.time % 3)).all()
        return self.time + 1.0, (self.time + 1 == self.limit) & (self.index % 2 == 0)


class Aiming(Timed):
    """Takes a dict of a label and a number, and pays for the label 2 and a number near 0.5."""

    single_observation_space = Dict(time=Box(0, 5, (1,)), action_mask=Box(0, 1, (5,), np.int8))
    single_action_space = Dict(force=Box(-1, 1, (1,)), tool=MultiDiscrete([3, 2]))
    limit = 5

    def look(self):
        mask = torch.tensor([0, 1, 1, 1, 1], dtype=torch.int8).expand(self.num_envs, 5)
        return {"time": self.time.unsqueeze(1).float(), "action_mask": mask}, {}

    def move(self, actions):
        force, tool = actions["force"][:, 0], actions["tool"][:, 0]
        assert force.dtype == torch.float32 and (force.abs() <= 1).all() and (tool > 0).all()
        return (tool == 2).float() - (force - 0.5).abs(), self.index < 0


class Foreign:
    """An array of some other library, which has nothing but DLPack."""

    def __init__(self, tensor):
        self._tensor = tensor

    def __dlpack__(self, **options):
        return self._tensor.__dlpack__(**options)

    def __dlpack_device__(self):
        return self._tensor.__dlpack_device__()


def from_dlpack(array):
    return Foreign(torch.from_dlpack(array))


class InForeignArrays(VectorWrapper):
    def reset(self, *, seed=None, options=None):
        return tree_map_only(torch.Tensor, Foreign, self.env.reset(seed=seed))

    def step(self, actions):
        assert isinstance(actions, Foreign)
        return tree_map_only(torch.Tensor, Foreign, self.env.step(torch.from_dlpack(actions)))
