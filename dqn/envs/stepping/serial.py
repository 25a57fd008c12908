"""Gymnasium envs stepped one after another in this process."""

import contextlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import gymnasium
import numpy as np

from dqn.common.errors import UserError
from dqn.envs.actions import Actions, CandidateActions, MaskLayout
from dqn.envs.backend import IDLE, Step, allows_any, copied
from dqn.envs.fields import ANY_SETS, Field, Sets, as_array, fields_of
from dqn.envs.games.turns import MOVER, TO_MOVE
from dqn.envs.masks import LATE_MASK, MaskInInfo, Masks, MaskSource
from dqn.envs.spaces import Spaces
from dqn.envs.stepping.generators import OwnStreams, preserved
from dqn.envs.stepping.hidden_limit import HiddenLimit
from dqn.envs.teams.team import Team
from dqn.envs.trials.first_steps import FirstSteps, require_flags

MakeEnv = Callable[[], gymnasium.Env[Any, Any]]

_NUMBERS = frozenset({float, int, np.float64, np.float32, np.int64})
_LABELS = frozenset({int, np.int64})


@dataclass(frozen=True)
class Handling:
    """What an env needs beyond being reset and stepped."""

    mask_source: MaskSource = "info"
    mask_layout: MaskLayout = "auto"
    generators: tuple[str, ...] = ()  # the global ones that it draws from
    two_player: bool = False  # its `info` says who moved, and who is to move
    untried: bool = False  # no trial has checked its first steps
    sets: Sets = ANY_SETS
    masks_forbid: bool = True  # Otherwise they only repeat which candidates there are.
    team: Team | None = None
    hidden_limit: int | None = None

    def actions(self, space: gymnasium.Space[Any]) -> Actions:
        if self.sets.candidates is None:
            return Actions.of(space, self.mask_layout)
        return CandidateActions((), (self.sets.most_candidates,), Actions.of(space).starts)

    def spaces(self, env: gymnasium.Env[Any, Any], frame_stack: int, masks: Masks) -> Spaces:
        fields = tuple(fields_of(env.observation_space, sets=self.sets))
        masked, in_observation = (
            masks == "used" and self.masks_forbid,
            self.mask_source == "observation",
        )
        settings = frame_stack, masked, in_observation, self.two_player
        return Spaces(fields, self.actions(env.action_space), *settings, team=self.team)

    def applied(self, env: gymnasium.Env[Any, Any]) -> gymnasium.Env[Any, Any]:
        if self.untried:
            env = FirstSteps(env)
        if self.hidden_limit:
            env = HiddenLimit(env, self.hidden_limit)
        if self.mask_source != "info":
            env = MaskInInfo(env, [self.mask_source])
        return OwnStreams(env, self.generators) if self.generators else env


PLAIN = Handling()


class SerialBackend:
    """Unlike Gymnasium's vector envs, it can seed one env, or rest it, while the others step.

    `makers` has a function for each env. Messages number the envs from `first_env`.
    """

    reseed_after = 500

    def __init__(
        self,
        makers: Sequence[MakeEnv],
        frame_stack: int,
        masks: Masks,
        first_env: int = 0,
        handling: Handling = PLAIN,
    ) -> None:
        self.count = count = len(makers)
        self._first_env, self._reads_masks = first_env, masks != "ignored"
        self.envs: list[gymnasium.Env[Any, Any]] = []
        self.closed, self._generators = False, handling.generators
        try:
            for make in makers:
                self.envs.append(handling.applied(make()))
            require_distinct(self.envs)
            self.spaces = handling.spaces(self.envs[0], frame_stack, masks)
        except BaseException:
            self.close()
            raise
        fields, actions = self.spaces.fields, self.spaces.actions
        self._blanks = [field.blank(count) for field in fields]
        self._decode = None if actions.is_plain else actions.decode
        # The shape of a mask that can be stored as it is. None, if that shape has two readings.
        has_two = len(actions.sizes) > 1 and sum(actions.sizes) == actions.count
        self._ready_mask = None if has_two or actions.index_shape else actions.options
        self._idle = np.full(actions.index_shape, IDLE).tolist()
        self._ended = [True] * count
        self.observations: list[Any] = [None] * count  # the latest, as the envs gave them
        self._orders: tuple[list[int], dict[int, int]] = ([], {})

    def send(self, actions: np.ndarray, seeds: dict[int, int]) -> None:
        # The work waits for `recv`, so that a GPU has its updates queued by then.
        self._orders = actions.tolist(), seeds

    def recv(self) -> Step:
        count, spaces = self.count, self.spaces
        flags = np.zeros((4, count), bool)
        obs = [blank.copy() for blank in self._blanks]
        mask = spaces.blank_masks(count)
        step = Step(obs, np.zeros(count), flags[0], flags[1], flags[2], flags[3], mask)
        if spaces.two_player:
            step.passed, step.score = np.zeros(count, bool), np.zeros(count)
        if self._generators:
            with preserved(self._generators):
                self._play(step)
        else:
            self._play(step)
        if spaces.takes_masks:
            require_an_action(step, spaces, self._first_env)
        return step

    def _play(self, step: Step) -> None:
        """The innermost loop of a run: an observation that is ready to store costs no call."""
        (actions, seeds), ended, decode = self._orders, self._ended, self._decode
        rewards, frames, fields = step.reward, step.obs[0], self.spaces.fields
        shape, dtype, passed, score = frames.shape[1:], frames.dtype, step.passed, step.score
        is_array, idle = not (fields[0].path or self.spaces.has_sets), self._idle
        is_label = is_array and fields[0].categorical and not shape
        try:
            for index, env in enumerate(self.envs):
                action = actions[index]
                if action == idle and index not in seeds:
                    continue
                if ended[index] or index in seeds:
                    observation, info = env.reset(seed=seeds.get(index))
                    step.first[index], ended[index] = True, False
                else:
                    observation, reward, terminated, truncated, info = env.step(
                        decode(action) if decode else action
                    )
                    rewards[index] = reward if type(reward) in _NUMBERS else _number(reward)
                    if passed is not None and score is not None:
                        passed[index] = info[MOVER] != info[TO_MOVE]
                        score[index] = -rewards[index] if info[MOVER] else rewards[index]
                    if terminated or truncated:
                        require_flags(terminated, truncated)
                        step.terminated[index], step.truncated[index] = terminated, truncated
                        ended[index] = True
                        if step.infos is None:
                            step.infos = {}
                        step.infos[index] = copied(info) if info else {}
                self.observations[index] = observation
                if (is_label and type(observation) in _LABELS) or (
                    is_array
                    and type(observation) is np.ndarray
                    and observation.shape == shape
                    and observation.dtype == dtype
                ):
                    frames[index] = observation
                else:
                    for field, stored in zip(fields, step.obs, strict=True):
                        store(field, field.pick(observation), stored, index)
                if info and self._reads_masks and (given := info.get("action_mask")) is not None:
                    self._store_mask(given, step, index)
        except UserError as error:
            raise UserError(f"env {self._first_env + index}: {error}") from None
        except Exception as error:
            error.add_note(f"This happened in env {self._first_env + index}.")
            raise

    def _store_mask(self, given: Any, step: Step, index: int) -> None:
        if step.mask is None or not self.spaces.takes_masks:
            raise UserError(LATE_MASK)
        ready = type(given) is np.ndarray and given.shape == self._ready_mask
        step.mask[index] = given if ready else self.spaces.actions.legal(given)

    def close(self) -> None:
        if self.closed:
            return
        self.closed = True
        with contextlib.ExitStack() as every:  # even if one of them fails
            for env in reversed(self.envs):
                every.callback(env.close)


class RenderedSerialBackend(SerialBackend):
    """One env, made with `render_mode="rgb_array"`."""

    def __init__(
        self,
        name: str,
        make_env: MakeEnv,
        frame_stack: int,
        masks: Masks,
        handling: Handling = PLAIN,
    ) -> None:
        super().__init__([make_env], frame_stack, masks, handling=handling)
        self._name = name
        self.fps = float(self.envs[0].metadata.get("render_fps") or 15)
        meanings = getattr(self.envs[0].unwrapped, "get_action_meanings", list)
        self.action_names = [str(meaning) for meaning in meanings()]
        try:
            with preserved(self._generators):
                self.envs[0].reset(seed=0)
            self.render()
        except Exception:
            self.close()
            raise

    def render(self) -> np.ndarray:
        env, picture = self.envs[0], None
        try:
            if env.render_mode == "rgb_array":
                with preserved(self._generators):
                    picture = env.render()
        except gymnasium.error.DependencyNotInstalled as error:
            raise UserError(f"{self._name} needs another package to render: {error}") from None
        except NotImplementedError:
            pass
        if not (
            isinstance(picture, np.ndarray)
            and picture.dtype == np.uint8
            and picture.shape[2:] == (3,)
        ):
            raise UserError(
                f'{self._name} cannot render. It must take render_mode="rgb_array", and render() '
                "must then return an H×W×3 array of uint8."
            )
        return picture.copy()


def require_distinct(envs: Sequence[gymnasium.Env[Any, Any]]) -> None:
    if len({id(env.unwrapped) for env in envs}) < len(envs):
        raise UserError(
            "the same env object was given for several instances, whose episodes would mix. Make "
            "a new env at each call."
        )


def require_an_action(step: Step, spaces: Spaces, first_env: int = 0) -> None:
    """A mask may be empty only at an ending, and then allows everything."""
    assert step.mask is not None
    if spaces.candidates is not None:
        spaces.match_candidates(step.obs[spaces.candidates], step.mask)
    if not (has_action := allows_any(step.mask)).all():
        if (stuck := ~has_action & ~step.ended).any():
            what = "the action mask allows nothing"
            what = what if spaces.candidates is None else "no candidate is on offer"
            raise UserError(f"env {first_env + stuck.argmax()}: {what}, yet the episode goes on")
        step.mask[~has_action] = spaces.actions.existing


def _number(reward: Any) -> float:
    if not isinstance(reward, tuple | list):
        values = as_array(reward)
        if values.size == 1 and values.dtype.kind in "biuf":
            return float(values.item())
    mend = (
        ". If it has one for each agent of a team, use env=team"
        if isinstance(reward, tuple | list)
        else ""
    )
    raise UserError(f"the reward must be one number, not {reward!r}{mend}")


def store(field: Field, values: np.ndarray, frames: np.ndarray, index: int | np.ndarray) -> None:
    """Check the `values` of the env or envs at `index`, and put them in `frames`."""
    if isinstance(index, int) and values.shape != field.shape:
        raise UserError(f"{field.name} has shape {values.shape}, but its space has {field.shape}")
    if values.dtype.kind not in "biuf":
        raise UserError(f"{field.name} must hold numbers, not {values!r}")
    if field.dtype == "float32" or values.dtype == frames.dtype:
        frames[index] = values
        return
    # Storing them as integers would silently change a NaN, a fraction or a large number.
    if problem := field.check(values):
        raise UserError(problem)
    frames[index] = values.astype(frames.dtype)
    if (frames[index] != values).any():
        raise UserError(f"{field.name} holds numbers that its space's {field.dtype} cannot")
