"""A `gymnasium.vector.VectorEnv` that gives tensors, as an env to train on."""

import contextlib
import inspect
from collections.abc import Callable
from functools import cached_property
from typing import Any, Literal, NamedTuple, Protocol, runtime_checkable

import torch
from gymnasium.spaces import Sequence
from gymnasium.vector import VectorEnv

from dqn.common.checks import checked
from dqn.common.errors import UserError
from dqn.envs.actions import Actions, MaskLayout
from dqn.envs.backend import EnvSpec
from dqn.envs.fields import fields_of
from dqn.envs.gym import name_of
from dqn.envs.makers import find, misfit
from dqn.envs.masks import PLACES, MaskSource
from dqn.envs.nesting import leaves_of
from dqn.envs.objects import refuse_normalizers
from dqn.envs.spaces import FrameStack, Spaces
from dqn.envs.stepping.in_use import hold, require_free
from dqn.envs.tensors.backend import TensorBackend
from dqn.envs.tensors.handover import Handover
from dqn.envs.tensors.trial import Endings, find_endings, find_masks
from dqn.envs.trials.rows import NO_SETS, candidates_in

_EVALUATED = 100  # envs. More would only make each tick of an evaluation slower.
_UNCUT_TICKS = 500


def has_tensor_env(node: dict[str, Any]) -> bool:
    """Whether a config's `env` node is of this kind."""
    return node.get("_target_") == "dqn.envs.tensors.TensorEnv"


@runtime_checkable
class Stateful(Protocol):
    """An env that can be put back to where it was."""

    def state_dict(self) -> Any: ...

    def load_state_dict(self, state: Any) -> None: ...


class _Tried(NamedTuple):
    spaces: Spaces
    mask_source: MaskSource | None
    endings: Endings
    has_state: bool


class TensorEnv(EnvSpec):
    """A vector env of torch tensors, or of any arrays that have DLPack. They stay on their device.

    Args:
        id: `module:function_or_class`, such a callable, or the vector env itself. A callable gets
            `num_envs` and `device`, if it has arguments of those names that have no value yet.
        kwargs: Its other arguments.
        final_obs: Whether to keep the last observations that it gives in `info["final_obs"]`.

    The rest are as for `GymEnv`.
    """

    @checked
    def __init__(
        self,
        id: str | VectorEnv | Callable[..., Any],
        kwargs: dict[str, Any] | None = None,
        final_obs: bool | Literal["auto"] = "auto",
        frame_stack: FrameStack = 1,
        action_mask: bool | Literal["auto"] = "auto",
        mask_source: Literal[MaskSource, "auto"] = "auto",
        mask_layout: MaskLayout = "auto",
    ) -> None:
        if kwargs and isinstance(id, VectorEnv):
            raise UserError("env.kwargs cannot change an env that is already made. Pass its class.")
        self.id, self.name, self.kwargs = id, name_of(id), kwargs or {}
        self.final_obs, self.frame_stack, self.action_mask = final_obs, frame_stack, action_mask
        self.mask_source, self.mask_layout = mask_source, mask_layout

    @cached_property
    def fixed_count(self) -> int | None:
        return None if self._only is None else int(self._only.num_envs)

    @cached_property
    def evaluated_count(self) -> int:
        return min(self.fixed_count or _EVALUATED, _EVALUATED)

    @cached_property
    def uncut_ticks(self) -> int:
        return 0 if self._tried.has_state else _UNCUT_TICKS

    @property
    def endings(self) -> Endings:
        return self._tried.endings

    @cached_property
    def trial_steps(self) -> int:
        return self.endings.steps

    @property
    def is_factored(self) -> bool:
        return bool(self._tried.spaces.actions.index_shape)

    @property
    def settled(self) -> dict[str, Any]:
        return {"final_obs": self.endings.gives_final}

    @cached_property
    def notes(self) -> list[str]:
        notes, (_, source, endings, has_state) = [], self._tried
        if endings.same_step and not endings.gives_final:
            notes.append("With no last observation, the step that meets a time limit is left out.")
        if not has_state:
            when = "each evaluation and a resume start" if self.fixed_count else "a resume starts"
            notes.append(f"The env has no state_dict and load_state_dict, so {when} new episodes.")
        return [*notes, *([f"Action masks come from {PLACES[source]}."] if source else [])]

    def make(self, count: int) -> TensorBackend:
        spaces, source, endings, _ = self._tried
        env = self._new(count) if self._only is None else self._only
        require_free(self.name, env)
        handover = Handover(env, spaces, source, not self.action_mask)
        backend = TensorBackend(handover, endings, owned=env is not self.id)
        hold(backend, borrowed=env)
        return backend

    @cached_property
    def _maker(self) -> Callable[..., Any]:
        maker = find(self.id) if isinstance(self.id, str) else self.id
        if not callable(maker):
            raise UserError(f"{self.name} is one env, and no vector env. Use env=gym.")
        return maker

    def _takes(self, name: str) -> bool:
        given = self.kwargs | getattr(self._maker, "keywords", {})
        return name in inspect.signature(self._maker).parameters and name not in given

    @cached_property
    def _only(self) -> VectorEnv | None:
        """The one instance, unless we can choose how many envs a new one has."""
        if isinstance(self.id, VectorEnv):
            return self.id
        return None if self._takes("num_envs") else self._new(0)

    def _new(self, count: int) -> VectorEnv:
        best = "cuda" if torch.cuda.is_available() else "cpu"
        offered = {"num_envs": count, "device": best if self.device == "auto" else self.device}
        kwargs = self.kwargs | {name: x for name, x in offered.items() if self._takes(name)}
        if problem := misfit(self._maker, **kwargs):
            raise UserError(f"env.kwargs do not fit {self.name}: {problem}")
        env = self._maker(**kwargs)
        if not isinstance(env, VectorEnv):
            raise UserError(
                f"{self.name} must give a gymnasium.vector.VectorEnv, not {type(env).__name__}."
            )
        if self._takes("num_envs") and env.num_envs != count:
            raise UserError(f"{self.name} was given num_envs={count}, and has {env.num_envs}.")
        return env

    @cached_property
    def _tried(self) -> _Tried:
        with contextlib.ExitStack() as stack:
            if (env := self._only) is None:
                env = stack.enter_context(contextlib.closing(self._new(_EVALUATED)))
            require_free(self.name, env)
            refuse_normalizers(self.name, env)
            try:
                with torch.no_grad():
                    return self._try_out(env)
            except UserError as error:
                raise UserError(f"{self.name}: {error}") from None

    def _try_out(self, env: VectorEnv) -> _Tried:
        space, actions = env.single_observation_space, env.single_action_space
        has_sets = any(isinstance(leaf, Sequence) for _, leaf in leaves_of(space))
        if has_sets or candidates_in(space, actions, "auto") is not None:
            raise UserError("an env of tensors cannot have candidates or a Sequence.")
        fields = tuple(fields_of(space, sets=NO_SETS))
        plain = Spaces(fields, Actions.of(actions, self.mask_layout), self.frame_stack)
        spaces, source = find_masks(env, plain, self.mask_source if self.action_mask else None)
        if self.action_mask is True and source is None:
            raise UserError("env.action_mask=true, but reset() gave no mask.")
        endings = find_endings(Handover(env, spaces, source, not self.action_mask), self.may_step)
        if self.final_obs != "auto":
            endings = endings._replace(gives_final=self.final_obs and endings.same_step)
        return _Tried(spaces, source, endings, isinstance(env, Stateful))
