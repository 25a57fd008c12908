"""The caller's own `gymnasium.vector.VectorEnv`, as an env to train on."""

import contextlib
from collections.abc import Callable, Iterator
from functools import cached_property, partial
from typing import Any, Literal, NamedTuple

import numpy as np
from gymnasium.spaces import Sequence
from gymnasium.vector import AutoresetMode, SyncVectorEnv, VectorEnv

from dqn.common.checks import checked
from dqn.common.errors import UserError
from dqn.envs.actions import Actions, MaskLayout
from dqn.envs.backend import Backend, EnvSpec, RenderedBackend, Step
from dqn.envs.fields import Sets, fields_of
from dqn.envs.kinds import GYM, TENSOR, holds_tensors
from dqn.envs.masks import PLACES, MaskSearch, MaskSource, mask_policy
from dqn.envs.nesting import leaves_of
from dqn.envs.objects import normalizer_error, refuse_normalizers
from dqn.envs.spaces import FrameStack, Spaces
from dqn.envs.stepping.in_use import hold, require_free
from dqn.envs.stepping.serial import Handling, require_distinct
from dqn.envs.stepping.vector import (
    VectorBackend,
    autoreset_mode,
    declares_mode,
    holds_envs,
    mask_method,
    undeclared_mode,
)
from dqn.envs.trials.autoreset import require_next_step
from dqn.envs.trials.rounding import WideNumbers
from dqn.envs.trials.rows import NO_SETS, candidates_in, key_for, notes_on, refuse_a_stack
from dqn.envs.trials.trial import REPEATED_STEPS, TRIAL_STEPS, RandomPlay, recorded, trace_of

_STARTS = 8


class _VectorTrial(NamedTuple):
    resets_some: bool  # It can reset one env while the others play on.
    follows_seed: bool
    sample: list[Step]
    steps: int
    source: MaskSource | None = None
    layout: MaskLayout = "auto"


class GymVectorEnv(EnvSpec):
    """A vector env in any autoreset mode. It is stepped and reset, but never closed.

    Args:
        env: The vector env. The other arguments are those of `GymEnv`.
    """

    @checked
    def __init__(
        self,
        env: VectorEnv,
        frame_stack: FrameStack = 1,
        action_mask: bool | Literal["auto"] = "auto",
        mask_source: Literal[MaskSource, "auto"] = "auto",
        mask_layout: MaskLayout = "auto",
        candidates: bool | str = "auto",
    ) -> None:
        self.env = self.vector_env = env
        self.candidates = candidates
        self.frame_stack, self.fixed_count = frame_stack, int(env.num_envs)
        self.action_mask, self.mask_source, self.mask_layout = action_mask, mask_source, mask_layout
        inner = env.unwrapped
        first = inner.envs[0].unwrapped if isinstance(inner, SyncVectorEnv) else inner
        kind = type(first).__name__.removesuffix("GymnasiumEnvPool")
        self.name = str(getattr(inner.spec or first.spec, "id", kind))  # EnvPool's spec has no id.

    @contextlib.contextmanager
    def recognise(self) -> Iterator[str]:
        """Gives the kind of env that it is. Only a reset shows whether it gives tensors."""
        env, kind = self.env, GYM
        is_plain = holds_envs(env) and env is env.unwrapped
        if not is_plain and autoreset_mode(env) != AutoresetMode.DISABLED:
            require_free(self.name, env)
            kind = TENSOR if holds_tensors(env.reset()) else GYM
        yield kind

    @cached_property
    def repeats(self) -> bool:
        """Whether each env repeats from a seed of its own, as playing it back needs."""
        return holds_envs(self.env) and self._trial.resets_some and self._trial.follows_seed

    @cached_property
    def trial_steps(self) -> int:
        return self._trial.steps

    @cached_property
    def sample(self) -> list[Step]:
        return self._trial.sample

    @cached_property
    def notes(self) -> list[str]:
        notes = [f"The vector env's {self.fixed_count} envs train and evaluate."]
        if self.may_step and not self._trial.follows_seed:
            notes.append(
                "It does not repeat from the seed given to reset(), so `seed` cannot fix it."
            )
        if self._trial.source:
            notes.append(f"Action masks come from {PLACES[self._trial.source]}.")
        return notes + notes_on(self._sets)

    def read_as(self, agent: Spaces) -> None:
        if self.candidates == "auto":
            self.candidates = key_for(agent)

    @property
    def is_factored(self) -> bool:
        return bool(Actions.of(self.env.single_action_space).index_shape)

    def make(self, count: int) -> Backend:
        if count != self.fixed_count:
            raise UserError(f"{self.name} is a vector env of {self.fixed_count} envs, not {count}.")
        resets_some, *_, source, layout = self._trial
        masks = mask_policy(self.action_mask, found=bool(source))
        spaces = self._spaces(layout, masks == "used", source == "observation")
        require_free(self.name, self.env)
        backend = VectorBackend(
            self.env, spaces, masks, [source or "info"], None, resets_some, self.repeats
        )
        hold(backend, borrowed=self.env)
        return backend

    def make_rendered(self) -> RenderedBackend:
        raise UserError(
            f"clips need one env of their own, and {self.name} is a vector env. "
            "Set eval.clip_steps=0."
        )

    def _spaces(self, layout: MaskLayout, masked: bool, in_observation: bool = False) -> Spaces:
        fields = tuple(fields_of(self.env.single_observation_space, sets=self._sets))
        actions = Handling(mask_layout=layout, sets=self._sets).actions(
            self.env.single_action_space
        )
        return Spaces(fields, actions, self.frame_stack, masked, in_observation)

    @cached_property
    def _sets(self) -> Sets:
        space, actions = self.env.single_observation_space, self.env.single_action_space
        if any(isinstance(leaf, Sequence) for _, leaf in leaves_of(space)):
            raise UserError("a vector env cannot give a Sequence. Pass one env, or its class.")
        path = candidates_in(space, actions, self.candidates)
        sets = NO_SETS if path is None else Sets(path, Actions.of(actions).count, 0)
        refuse_a_stack(sets, self.frame_stack)
        return sets

    @cached_property
    def _trial(self) -> _VectorTrial:
        require_free(self.name, self.env)
        self._refuse_normalizers()
        try:
            return self._try_out()
        except UserError as error:
            raise UserError(f"{self.name}: {error}") from None

    def _refuse_normalizers(self) -> None:
        refuse_normalizers(self.name, self.env)
        inner: Any = self.env.unwrapped
        # The envs may be in other processes, so their wrappers are known by their statistics.
        for kind, statistics in (("Observation", "obs_rms"), ("Reward", "return_rms")):
            if holds_envs(self.env) and any(inner.call("has_wrapper_attr", statistics)):
                raise normalizer_error(self.name, f"Normalize{kind}")

    def _try_out(self) -> _VectorTrial:
        env, spaces = self.env, self._spaces(self.mask_layout, masked=True)
        if isinstance(env.unwrapped, SyncVectorEnv):
            require_distinct(env.unwrapped.envs)
        chosen, space = self.mask_source if self.action_mask else None, env.single_observation_space
        search = MaskSearch(spaces.actions, chosen, space, bool(mask_method(env)))
        new_backend = partial(VectorBackend, env, spaces, "used", search.sources, search)
        trial = self._play(new_backend) if self.may_step else self._reset_once(new_backend())
        return trial._replace(source=search.source, layout=search.layout)

    def _reset_once(self, backend: VectorBackend) -> _VectorTrial:
        env = self.env
        if not declares_mode(env):
            raise undeclared_mode("and extra_steps=false allows no trial of it")
        if env.num_envs > 1 and (mode := autoreset_mode(env)) != AutoresetMode.NEXT_STEP:
            raise UserError(
                f"in the autoreset mode {mode.name}, each episode costs a step that is thrown "
                "away, which extra_steps=false forbids. Use the mode NEXT_STEP."
            )
        next(RandomPlay()(backend, 0, 0))
        return _VectorTrial(env.num_envs == 1 or holds_envs(env), False, [], 0)

    def _play(self, new_backend: Callable[..., VectorBackend]) -> _VectorTrial:
        env, mode, play = self.env, autoreset_mode(self.env), RandomPlay()
        whole = new_backend()
        if not declares_mode(env):
            require_next_step(whole)
        resets_some = _resets_some(whole, play)
        if not resets_some and mode != AutoresetMode.NEXT_STEP:
            raise UserError(
                f'in the autoreset mode {mode.name}, reset(options={{"reset_mask": ...}}) must '
                "reset just the envs in the mask, and it does not. Use the mode NEXT_STEP."
            )
        backend = new_backend(resets_some=resets_some)
        trace, sample = recorded(_with_wide_numbers_checked(backend, play), backend.spaces)
        follows_seed = trace_of(play(backend, 0, REPEATED_STEPS)) == trace
        beside_others = play(backend, 0, REPEATED_STEPS, others=1000)
        if follows_seed and holds_envs(env) and trace_of(beside_others) != trace:
            # An env that changes as its episodes go by is not disturbed by its neighbours.
            follows_seed = trace_of(play(backend, 0, REPEATED_STEPS)) == trace
            if follows_seed:
                raise UserError(
                    "its envs disturb each other, as if they shared a simulator. Pass the env's "
                    "class or function instead, and each instance gets a process of its own."
                )
        return _VectorTrial(resets_some, follows_seed, sample, whole.steps + backend.steps)


def _with_wide_numbers_checked(backend: VectorBackend, play: RandomPlay) -> Iterator[Step]:
    numbers = WideNumbers(backend.spaces.fields)
    for tick, step in enumerate(play(backend, 0, TRIAL_STEPS)):
        # The first env's steps, and the starts of a few others.
        for row in range(1 if tick else min(backend.count, _STARTS)):
            numbers.add([values[row] for values in backend.shown])
        yield step
    numbers.require_kept_apart()


def _resets_some(backend: VectorBackend, play: RandomPlay) -> bool:
    """Whether resetting the first env leaves the others as they are. Some reset all, silently."""
    if backend.count == 1 or holds_envs(backend.env):
        return True
    for _ in play(backend, 1, REPEATED_STEPS):
        if backend.ended.any():  # the next tick could need what is in question
            break
    before = [values.copy() for values in backend.shown]
    with contextlib.suppress(Exception):
        after, _ = backend.env.reset(options={"reset_mask": np.arange(backend.count) == 0})
        pairs = zip(
            before, (field.pick_batch(after) for field in backend.spaces.fields), strict=True
        )
        return all(
            len(new) == 1 or np.array_equal(old[1:], new[1:], equal_nan=True) for old, new in pairs
        )
    return False
