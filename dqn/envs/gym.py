"""Any Gymnasium env: a registered id, or the user's own class, function or object."""

import contextlib
import dataclasses
import weakref
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, partial
from typing import Annotated, Any, Literal, TypeVar

import gymnasium
from pydantic import Field

from dqn.common.checks import Count, checked
from dqn.common.errors import UserError
from dqn.envs.actions import MaskLayout
from dqn.envs.backend import Backend, EnvSpec, Findings, RenderedBackend, Step
from dqn.envs.builtin.cartpole import CartPoleBackend
from dqn.envs.fields import MAX_ROWS
from dqn.envs.kinds import GYM, WrongKind
from dqn.envs.makers import Maker, find
from dqn.envs.masks import Masks, MaskSource, mask_policy
from dqn.envs.objects import Borrowed, EnvCopies, refuse_normalizers
from dqn.envs.spaces import FrameStack, Spaces
from dqn.envs.stepping.generators import fixed_draws, loaded_generators, named_generators
from dqn.envs.stepping.in_use import free_indices, hold, require_free
from dqn.envs.stepping.serial import Handling, RenderedSerialBackend, SerialBackend
from dqn.envs.stepping.workers import WorkerBackend, in_workers, workers_worth_having
from dqn.envs.trials.rows import NO_SETS, RowSearch, key_for, key_of, refuse_a_stack
from dqn.envs.trials.sharing import Instances, Sharing, check_sharing
from dqn.envs.trials.survey import survey
from dqn.envs.trials.trial import RandomPlay, Trial, try_out
from dqn.envs.trials.tried import TriedEnv

Workers = Annotated[int, Field(ge=0, le=1024)]
Rows = Annotated[int, Field(ge=1, le=MAX_ROWS)]
Made = TypeVar("Made", bound=SerialBackend | WorkerBackend)

MAX_PROCESSES = 128  # for envs that need one each
_UNTRIED = "extra_steps=false allows no trial of more. To have them, set env.instances"


class GymEnv(EnvSpec):
    """An env that follows Gymnasium's interface. A short trial settles each `"auto"`.

    Args:
        id: `Id`, `module:Id`, `module:function_or_class`, such a callable, or an env object.
        kwargs: The env's arguments.
        wrappers: Functions of an env that return an env, innermost first.
        max_episode_steps: A time limit, in place of the registered one.
        frame_stack: How many of the latest observations the agent sees.
        action_mask: Whether to keep to the env's action masks.
        workers: The number of worker processes, or 0 to step the envs in this one.
        mask_source: Whether masks come in `info`, in the observation or from `action_masks()`.
        mask_layout: Whether a mask for `MultiDiscrete` actions has a flag for each combination,
            or is the dimensions' masks joined end to end. It matters only if both fit.
        instances: How many instances can play at once without disturbing each other.
        seed_globals: Whether each instance gets seeded streams of its own in place of the
            global generators of NumPy, Python and torch.
        as_is: Give the env no `env_index`, and accept normalizing wrappers, as format 1 did.
        candidates: The key of the observation that has a row for each action, true for the whole
            observation, or false for none.
        max_rows: The room for the rows of a `Sequence`.
        hidden_limit: A step at which the env reports its time limit as `terminated`.

    Unless it `may_step`, the trial only resets the env, and `instances` is "one" if not given.
    """

    _maker_class = Maker

    @checked
    def __init__(
        self,
        id: str | gymnasium.Env | Callable[..., Any],
        kwargs: dict[str, Any] | None = None,
        wrappers: Sequence[Callable[..., Any]] = (),
        max_episode_steps: Count | None = None,
        frame_stack: FrameStack = 1,
        action_mask: bool | Literal["auto"] = "auto",
        workers: Workers | Literal["auto"] = "auto",
        mask_source: Literal[MaskSource, "auto"] = "auto",
        mask_layout: MaskLayout = "auto",
        instances: Literal[Instances, "auto"] = "auto",
        seed_globals: bool | Literal["auto"] = "auto",
        as_is: bool = False,
        candidates: bool | str = "auto",
        max_rows: Rows | Literal["auto"] = "auto",
        hidden_limit: Count | None = None,
    ) -> None:
        if kwargs and isinstance(id, gymnasium.Env):
            raise UserError("env.kwargs cannot change an env that is already made. Pass its class.")
        self.id = id.strip() if isinstance(id, str) else id
        self.name = name_of(self.id)
        self.kwargs, self.wrappers = kwargs or {}, wrappers
        self.max_episode_steps, self.frame_stack = max_episode_steps, frame_stack
        self.action_mask, self.mask_source, self.mask_layout = action_mask, mask_source, mask_layout
        self.workers, self.instances = workers, instances
        self.seed_globals, self.as_is = seed_globals, as_is
        self.candidates, self.max_rows, self.hidden_limit = candidates, max_rows, hidden_limit
        self._made: weakref.WeakSet[SerialBackend | WorkerBackend] = weakref.WeakSet()
        self._first: tuple[gymnasium.Env[Any, Any], Maker] | None = None  # waits for the trial

    @contextlib.contextmanager
    def recognise(self) -> Iterator[str]:
        """Gives the kind of env that the id stands for.

        What a function makes shows only when it is called. A simulator may be slow to start, so
        that instance is kept for a trial within the block.
        """
        kind = GYM
        try:
            if not self._maker.gives_gym_env:
                self._first = self._make_first()
        except WrongKind as error:
            kind = error.kind
        try:
            yield kind
        finally:
            if first := self._first:
                self._first = None
                first[0].close()

    @cached_property
    def fixed_count(self) -> int | None:
        return 1 if self._tried.sharing.instances == "one" else None

    @cached_property
    def repeats(self) -> bool:
        return self._tried.trial.repeats

    @cached_property
    def trial_steps(self) -> int:
        return self._tried.trial.play.steps

    @cached_property
    def sample(self) -> list[Step]:
        return self._tried.trial.sample

    @cached_property
    def notes(self) -> list[str]:
        return self._tried.notes(self.may_step, self.instances, self.seed_globals, self.action_mask)

    @property
    def is_factored(self) -> bool:
        return self._tried.trial.is_factored

    @property
    def settled(self) -> dict[str, Any]:
        if (sets := self._tried.trial.handling.sets) == NO_SETS:
            return {}
        rooms = {"max_rows": sets.most_rows} if sets.most_rows else {}
        return {"candidates": key_of(sets.candidates), **rooms}

    def survey(self, most_steps: int) -> Findings:
        if self._tried.trial.handling.two_player:
            return Findings()
        with contextlib.closing(self._make(1, workers=0)) as backend:
            return survey(backend, most_steps)

    def read_as(self, agent: Spaces) -> None:
        if self.candidates == "auto":
            self.candidates = key_for(agent)

    def make(self, count: int) -> Backend:
        return self._make(count, self._workers(count))

    def _make(self, count: int, workers: int) -> Backend:
        if self._is_cartpole:
            return CartPoleBackend(count, self.frame_stack)
        self._require_room(count)
        (maker, _, sharing), indices = self._tried, free_indices(count)
        settings = maker.at(indices), self.frame_stack, self._masks
        if workers:
            # An env that cannot live in a worker gives the same results here, or its own error.
            optional = self.workers == "auto" and sharing.instances == "many"
            with contextlib.suppress(*(UserError, RuntimeError) if optional else ()):
                backend = in_workers(self.name, *settings, workers, self._handling)
                return self._noted(backend, indices)
        return self._noted(SerialBackend(*settings, handling=self._handling), indices)

    def make_one(self) -> gymnasium.Env[Any, Any]:
        for backend in self._open() if self.fixed_count else ():
            assert isinstance(backend, SerialBackend)
            return Borrowed(backend.envs[0])
        return self._tried.maker(free_indices(1)[0])

    def make_rendered(self) -> RenderedBackend:
        if self.fixed_count and self._open():
            raise UserError(
                f"clips need an instance of their own, and {self.name} can have only one. "
                "Set eval.clip_steps=0, and film afterwards with dqn eval --video."
            )
        maker, indices = self._tried.maker, free_indices(1)
        [make_env] = maker.rendering().at(indices)
        settings = self.frame_stack, self._masks, self._handling
        return self._noted(RenderedSerialBackend(self.name, make_env, *settings), indices)

    @property
    def _is_cartpole(self) -> bool:
        altered = self.kwargs or self.wrappers or self.max_episode_steps or self.hidden_limit
        in_one_process = self.workers in (0, "auto") and self.instances in ("many", "auto")
        return self.id == "CartPole-v1" and not altered and in_one_process

    def _workers(self, count: int) -> int:
        _, trial, sharing = self._tried
        if sharing.instances == "many":
            auto = self.workers == "auto"
            return workers_worth_having(trial.step_seconds, count) if auto else int(self.workers)
        if sharing.instances == "one":
            return 0
        if count > MAX_PROCESSES:
            raise UserError(
                f"each instance of {self.name} needs a process of its own, and {count} is more "
                f"than the limit of {MAX_PROCESSES}. Lower num_envs, eval.num_envs or seeds."
            )
        return count

    def _require_room(self, count: int) -> None:
        if self.fixed_count and (wanted := count + len(self._open())) > 1:
            reason = self._tried.sharing.reason or "env.instances=one"
            raise UserError(f"{self.name} can have one instance, not {wanted}: {reason}.")

    def _open(self) -> list[SerialBackend | WorkerBackend]:
        return [backend for backend in self._made if not backend.closed]

    def _noted(self, backend: Made, indices: list[int]) -> Made:
        maker, borrowed = self._tried.maker, None
        if maker.borrowed and isinstance(backend, SerialBackend):
            require_free(self.name, borrowed := backend.envs[0])
        hold(backend, indices if maker.takes_index else (), borrowed)
        self._made.add(backend)
        return backend

    @cached_property
    def _maker(self) -> Maker:
        source: Any = self.id
        module = source.rpartition(":")[0] if isinstance(source, str) else ""
        if isinstance(source, str):
            with fixed_draws(self._watched):
                source = self._look_up(source)
        elif isinstance(source, gymnasium.Env):
            source = EnvCopies(source)
        settings = self.kwargs, self.wrappers, self.max_episode_steps
        maker = self._maker_class(self.name, source, *settings, module, gives_index=not self.as_is)
        if maker.package == "ale_py" and not (self.kwargs or self.wrappers):
            raise UserError(
                f"{self.name} would give raw Atari frames. Use env=atari env.game={self.name}, "
                "or give env.wrappers or env.kwargs to prepare the game yourself."
            )
        return maker

    def _look_up(self, name: str) -> Any:
        return find(name)

    @property
    def _watched(self) -> tuple[str, ...]:
        """The global generators that the env gets streams of, if it draws from them."""
        return loaded_generators() if self.seed_globals else ()

    def _make_first(self) -> tuple[gymnasium.Env[Any, Any], Maker]:
        """The instance for the trial, and a maker that knows what its constructor drew from."""
        maker = self._maker
        with fixed_draws(self._watched) as streams:
            env = dataclasses.replace(maker, borrowed=maker.original is not None)(*free_indices(1))
        require_free(self.name, env)
        return env, dataclasses.replace(maker, generators=streams.used())

    @cached_property
    def _tried(self) -> TriedEnv:
        if not self._is_cartpole:
            return self._try()
        known = Trial(
            Handling(sets=NO_SETS), False, 0.0, trace=[], sample=[], repeats=True, play=RandomPlay()
        )
        return TriedEnv(self._maker, known, Sharing("many"))

    def _try(self) -> TriedEnv:
        (env, maker), self._first = self._first or self._make_first(), None
        is_object = maker.original is not None
        sharing = Sharing("many" if self.instances == "auto" else self.instances)
        try:
            if not self.as_is:
                refuse_normalizers(self.name, env)
            try:
                trial = self._try_out(env)
            except UserError as error:
                raise UserError(f"{self.name}: {str(error).removeprefix('env 0: ')}") from None
            if self.instances == "auto" and self.may_step:
                sharing = check_sharing(maker, env, trial)
            elif self.instances == "auto":
                sharing = Sharing("one", _UNTRIED, borrowed=is_object)
        finally:
            if not sharing.borrowed:
                env.close()
        trial = dataclasses.replace(trial, repeats=trial.repeats and not sharing.drifts)
        borrowed = sharing.borrowed or (is_object and sharing.instances == "one")
        return TriedEnv(dataclasses.replace(maker, borrowed=borrowed), trial, sharing)

    def _try_out(self, env: gymnasium.Env[Any, Any]) -> Trial:
        source, watched = self.mask_source if self.action_mask else None, self._watched
        always = watched if self.seed_globals is True else named_generators(env)
        rows = RowSearch(
            env, self.candidates, self.max_rows, self.action_mask is True, self.may_have_more_rows
        )
        refuse_a_stack(rows.declared, self.frame_stack)
        return try_out(env, source, self.mask_layout, watched, always, self.may_step, rows)

    @property
    def _handling(self) -> Handling:
        return dataclasses.replace(self._tried.trial.handling, hidden_limit=self.hidden_limit)

    @property
    def _masks(self) -> Masks:
        return mask_policy(self.action_mask, self._tried.trial.gives_masks)


def name_of(source: Any) -> str:
    if isinstance(source, str):
        return source
    if isinstance(source, gymnasium.Env | gymnasium.vector.VectorEnv):
        inner = source.unwrapped
        return getattr(inner.spec, "id", type(inner).__name__)
    factory = source.func if isinstance(source, partial) else source
    return getattr(factory, "__name__", type(factory).__name__)
