"""Any Gymnasium env: a registered id, or the user's own class or function."""

from collections.abc import Callable, Sequence
from typing import Annotated, Any

import gymnasium
from pydantic import Field

from dqn.checks import Count, checked
from dqn.envs.backend import Backend
from dqn.envs.cartpole import CartPoleBackend
from dqn.envs.serial import SerialBackend
from dqn.errors import UserError

FrameStack = Annotated[int, Field(ge=1, le=64)]


class GymEnv:
    @checked
    def __init__(
        self,
        id: str,
        kwargs: dict[str, Any] | None = None,
        wrappers: Sequence[Callable[..., Any]] = (),
        max_episode_steps: Count | None = None,
        frame_stack: FrameStack = 1,
        action_mask: bool = True,
    ) -> None:
        self.id, self.kwargs, self.wrappers = id, kwargs or {}, wrappers
        self.max_episode_steps = max_episode_steps
        self.frame_stack, self.action_mask = frame_stack, action_mask

    @property
    def name(self) -> str:
        return self.id

    def make(self, count: int) -> Backend:
        altered = self.kwargs or self.wrappers or self.max_episode_steps
        if self.id == "CartPole-v1" and not altered:
            return CartPoleBackend(count, self.frame_stack)
        return SerialBackend(self.make_one, count, self.frame_stack, self.action_mask)

    def make_one(self) -> gymnasium.Env[Any, Any]:
        try:
            env = gymnasium.make(
                self.id, self.max_episode_steps, disable_env_checker=True, **self.kwargs
            )
        except gymnasium.error.DependencyNotInstalled as error:
            raise UserError(f"{self.id} needs a package that is missing: {error}") from None
        except (gymnasium.error.Error, ModuleNotFoundError) as error:
            raise UserError(f"unknown env {self.id!r}: {error}") from None
        for wrap in self.wrappers:
            env = wrap(env)
        return env
