"""Any Gymnasium env: a registered id, or the user's own class or function."""

import contextlib
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Annotated, Any, Literal

import gymnasium
from pydantic import Field

from dqn.common.checks import Count, checked
from dqn.common.errors import UserError
from dqn.envs.backend import Backend, RenderedBackend
from dqn.envs.cartpole import CartPoleBackend
from dqn.envs.makers import Maker, find
from dqn.envs.serial import Masks, RenderedSerialBackend, SerialBackend
from dqn.envs.spaces import FrameStack
from dqn.envs.trial import Trial, try_out
from dqn.envs.workers import WorkerBackend, workers_worth_having

Workers = Annotated[int, Field(ge=0, le=1024)]


class GymEnv:
    """`id` is `Id`, `module:Id`, `module:function_or_class`, or such a callable itself.

    `action_mask="auto"` and `workers="auto"` are settled by a few steps of a throwaway env.
    """

    @checked
    def __init__(
        self,
        id: str | Callable[..., Any],
        kwargs: dict[str, Any] | None = None,
        wrappers: Sequence[Callable[..., Any]] = (),
        max_episode_steps: Count | None = None,
        frame_stack: FrameStack = 1,
        action_mask: bool | Literal["auto"] = "auto",
        workers: Workers | Literal["auto"] = "auto",
    ) -> None:
        self.id = id.strip() if isinstance(id, str) else id
        self.kwargs, self.wrappers = kwargs or {}, wrappers
        self.max_episode_steps, self.frame_stack = max_episode_steps, frame_stack
        self.action_mask, self.workers = action_mask, workers

    @property
    def name(self) -> str:
        if isinstance(self.id, str):
            return self.id
        factory = getattr(self.id, "func", self.id)  # a partial has no name of its own
        return getattr(factory, "__name__", type(factory).__name__)

    def make(self, count: int) -> Backend:
        altered = self.kwargs or self.wrappers or self.max_episode_steps
        if self.id == "CartPole-v1" and not altered and self.workers in (0, "auto"):
            return CartPoleBackend(count, self.frame_stack)
        step_seconds = self._trial.step_seconds
        settings = self._maker, count, self.frame_stack, self._masks
        if self.workers == "auto":
            if workers := workers_worth_having(step_seconds, count):
                # An env that cannot live in a worker gives the same results here, or its own error.
                with contextlib.suppress(UserError, RuntimeError):
                    return WorkerBackend(self.name, *settings, workers)
        elif self.workers:
            return WorkerBackend(self.name, *settings, self.workers)
        return SerialBackend(*settings)

    def make_one(self) -> gymnasium.Env[Any, Any]:
        return self._maker()

    def make_rendered(self) -> RenderedBackend:
        maker = self._maker.rendering()
        return RenderedSerialBackend(self.name, maker, self.frame_stack, self._masks)

    @cached_property
    def _maker(self) -> Maker:
        source = find(self.id) if isinstance(self.id, str) else self.id
        maker = Maker(self.name, source, self.kwargs, self.wrappers, self.max_episode_steps)
        if maker.package == "ale_py" and not (self.kwargs or self.wrappers):
            raise UserError(
                f"{self.name} would give raw Atari frames. Use env=atari env.game={self.name}, "
                "or give env.wrappers or env.kwargs to prepare the game yourself."
            )
        return maker

    @cached_property
    def _trial(self) -> Trial:
        return try_out(self.name, self._maker, self.action_mask is not False)

    @property
    def _masks(self) -> Masks:
        if self.action_mask == "auto":
            return "used" if self._trial.gives_masks else "unexpected"
        return "used" if self.action_mask else "ignored"
