"""CartPole on Gymnasium's NumPy-vectorised physics, many times faster than separate envs."""

import numpy as np
from gymnasium.envs.classic_control.cartpole import CartPoleVectorEnv

from dqn.envs.actions import Actions
from dqn.envs.backend import Step
from dqn.envs.fields import fields_of
from dqn.envs.spaces import Spaces


class CartPoleBackend:
    """Draws start states itself, because the vector env has one random stream for all its envs."""

    reseed_after = 1000

    def __init__(self, count: int, frame_stack: int) -> None:
        self.count = count
        self._physics = physics = CartPoleVectorEnv(count)
        fields = tuple(fields_of(physics.single_observation_space))
        self.spaces = Spaces(fields, Actions.of(physics.single_action_space), frame_stack)
        physics.reset(seed=0)
        self._streams: dict[int, np.random.Generator] = {}
        self._ended: list[int] = []
        self._orders: tuple[np.ndarray, dict[int, int]] = (np.zeros(count, np.int64), {})

    def send(self, actions: np.ndarray, seeds: dict[int, int]) -> None:
        self._orders = np.maximum(actions, 0), seeds

    def recv(self) -> Step:
        physics, (actions, seeds) = self._physics, self._orders
        for env, seed in seeds.items():
            self._streams[env] = np.random.default_rng(seed)
            physics.prev_done[env] = True
        first = physics.prev_done.copy()
        obs, reward, terminated, truncated, _ = physics.step(actions)
        assert physics.state is not None
        for env in {*self._ended, *seeds}:
            start = self._streams[env].uniform(physics.low, physics.high, 4)
            obs[env] = physics.state[:, env] = start
        step = Step([obs], reward, terminated, truncated, first, np.zeros(self.count, bool))
        self._ended = physics.prev_done.nonzero()[0].tolist()
        if self._ended:
            step.infos = {env: {} for env in self._ended}
        return step

    def close(self) -> None:
        self._physics.close()
