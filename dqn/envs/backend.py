"""The batched interface that every kind of env is put behind."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from types import MappingProxyType
from typing import Any, NamedTuple, Protocol

import gymnasium
import numpy as np

from dqn.common.errors import UserError
from dqn.envs.spaces import Spaces

IDLE = -1  # the action for an env whose result will not be read


def where_playing(playing: np.ndarray, actions: np.ndarray, otherwise: Any = IDLE) -> np.ndarray:
    """`actions` [envs, ...] for the envs flagged in `playing`, and `otherwise` for the rest."""
    return np.where(playing.reshape(-1, *[1] * (actions.ndim - 1)), actions, otherwise)


def allows(masks: np.ndarray, actions: np.ndarray) -> np.ndarray:
    """Whether each of `masks` [B, *options] allows its one of `actions`, as [B]."""
    return _in_each_dimension(np.take_along_axis(masks, actions[..., None], -1)[..., 0])


def allows_any(masks: np.ndarray) -> np.ndarray:
    return _in_each_dimension(np.asarray(masks.any(-1)))


def _in_each_dimension(flags: np.ndarray) -> np.ndarray:
    return flags if flags.ndim == 1 else np.asarray(flags.all(1))


@dataclass
class Step:
    """What each env of a batch shows after one tick. Every array starts with the env axis.

    The tick after an ending ignores its action and shows the next episode's first observation.
    """

    obs: list[np.ndarray]  # one frame of each field
    reward: np.ndarray  # unclipped; 0 at an episode's start
    terminated: np.ndarray
    truncated: np.ndarray
    first: np.ndarray  # this tick was a reset
    life_lost: np.ndarray  # terminal for the learner, though the episode goes on
    mask: np.ndarray | None = None  # legal actions, in the shape of the actions' `options`
    infos: dict[int, dict[str, Any]] | None = None  # the last `info` of each env that ended
    # Only in a game of two players: the turn passed to the other one on the way to `obs`. Then
    # `reward` is that of the player who moved, and `obs` is the view of the one to move.
    passed: np.ndarray | None = None
    score: np.ndarray | None = None  # what an episode's return counts, if not `reward`

    @property
    def ended(self) -> np.ndarray:
        return self.terminated | self.truncated

    @classmethod
    def joined(cls, steps: Sequence["Step"]) -> "Step":
        """The steps of several batches as that of one."""
        arrays: dict[str, Any] = {
            name: np.concatenate([getattr(step, name) for step in steps])
            for name, value in vars(steps[0]).items()
            if isinstance(value, np.ndarray)
        }
        fields = zip(*(step.obs for step in steps), strict=True)
        whole, start = cls([np.concatenate(frames) for frames in fields], **arrays), 0
        for step in steps:
            if step.infos:
                own = {start + env: info for env, info in step.infos.items()}
                whole.infos = (whole.infos or {}) | own
            start += len(step.reward)
        return whole


def copied(value: Any, depth: int = 8) -> Any:
    """An `info` that stays as it is when the env goes on to change its dicts, lists and arrays.

    Other objects are not copied, since one of them may be the whole simulator.
    """
    if isinstance(value, np.ndarray | set):
        return value.copy()
    if depth and isinstance(value, dict):
        return {key: copied(item, depth - 1) for key, item in value.items()}
    if depth and type(value) in (list, tuple):
        return type(value)(copied(item, depth - 1) for item in value)
    return value


class Backend(Protocol):
    """A batch of envs. A seeded reset must make an env independent of its history."""

    spaces: Spaces
    count: int
    reseed_after: int  # ticks; sets the cost of seeded resets against the time a resume takes

    def send(self, actions: np.ndarray, seeds: dict[int, int]) -> None:
        """Start a tick. The envs in `seeds` are reset with their seed instead of stepped."""

    def recv(self) -> Step:
        """Finish the tick. The arrays are the caller's to keep."""

    def close(self) -> None: ...


class RenderedBackend(Backend, Protocol):
    """One env that people can watch. The agent sees what it would in training."""

    fps: float  # steps in a second of the game's own time
    action_names: list[str]  # empty if the env has none

    def render(self) -> np.ndarray:
        """The picture that goes with the last `recv`: H×W×3, uint8."""


class Findings(NamedTuple):
    """What random play showed.

    Attributes:
        steps: How many it made.
        length: The mean length of an episode, if nearly all end by the task's own rules, and
            that length says how far ahead rewards lie.
        has_fixed_length: Whether those episodes are all about as long.
        limit: The length of every episode, if a time limit ended them all with no last payment.
        hidden_limit: The step at which episodes terminate, if no observation says that it is near.
        has_dead_moves: Some moves change nothing and earn nothing, however often they are made.
        unrelated: An action changes its own reward, and nothing after that.
        pays_often: At least one step in ten has a positive reward.
        pays_seldom: Fewer than one step in 500 has any reward.
        is_smooth: The reward never jumps from one step to the next.
        goes_on: No episode ended by the task's own rules.
        trades: It goes on, and costs come back as later gains.
        continuous: For each dimension of an action, whether it is a quantity.
    """

    steps: int = 0
    length: float | None = None
    has_fixed_length: bool = False
    limit: int | None = None
    hidden_limit: int | None = None
    has_dead_moves: bool = False
    unrelated: bool = False
    pays_often: bool = False
    pays_seldom: bool = False
    is_smooth: bool = False
    goes_on: bool = False
    trades: bool = False
    continuous: tuple[bool, ...] = ()


class EnvSpec(ABC):
    """The `env` node of a config: says what to play, and makes batches of it.

    Reading a property may play the env for a moment, to find the answer.
    """

    name: str
    may_step = True  # False allows no step outside training. Set it before the spec is used.
    device = "cpu"  # the run's setting, for an env that can live there. Set it as early.
    planned_steps: float = math.inf  # the run's, for all seeds together. Set it as early.
    max_episode_steps: int | None = None  # a time limit, if one is known
    hidden_limit: int | None = None  # a step at which a termination counts as a truncation
    reset_steps = 0  # a seeded reset takes as long as so many steps
    surveyed: Mapping[str, Any] = MappingProxyType({})  # the settings that its survey changed
    found = Findings()  # what that survey showed
    shows_progress = False  # an episode that shows nothing new is stuck, not waiting for a clock
    # Its backends release the GIL and use no global generator, so another thread can play them.
    runs_on_a_thread = False
    vector_env: gymnasium.vector.VectorEnv | None = None  # the caller's own, if that is played

    # These are for an env that is only evaluated on.
    cases = 1  # a seed's remainder by this picks one of so many settings, to be played in turn
    episodes_factor = 1  # evaluation plays up to so many times its usual number of episodes
    may_have_more_rows = False  # than `env.max_rows`, which was settled for training
    setting = ""  # how it differs from training, for the lines that open a run

    @cached_property
    def fixed_count(self) -> int | None:
        """Exactly this many instances can exist, in one backend at a time. None allows any."""
        return None

    @cached_property
    def evaluated_count(self) -> int | None:
        """An evaluation plays exactly this many, and starts them together. None allows any."""
        return self.fixed_count

    @cached_property
    def uncut_ticks(self) -> int:
        """How long training goes on at least, between two evaluations that cut its episodes."""
        return 0

    @cached_property
    def repeats(self) -> bool:
        """Whether it repeats from a seed and actions, so that a resume can play it back."""
        return True

    @cached_property
    def notes(self) -> list[str]:
        """Sentences for the lines that open a run."""
        return []

    @cached_property
    def trial_steps(self) -> int:
        """How many steps were made to find all this out."""
        return 0

    @cached_property
    def sample(self) -> list[Step]:
        """Some ticks of random play, if the env has goals."""
        return []

    @cached_property
    def gamma(self) -> float | None:
        """The env's own discount, which `gamma: null` stands for."""
        return None

    @property
    def is_factored(self) -> bool:
        """Whether an action has several dimensions, as a team's does, or a continuous one."""
        return False

    @property
    def settled(self) -> dict[str, Any]:
        """What a trial found for those of its keys on which the shapes of a checkpoint depend."""
        return {}

    def survey(self, most_steps: int) -> Findings:
        """What so many steps of random play show, for the kinds of env that can tell."""
        return Findings()

    def read_as(self, agent: Spaces) -> None:  # noqa: B027 (Most envs have one reading.)
        """Before it is used: where the env has several readings, take that of a trained `agent`."""

    @classmethod
    def embed(cls, node: dict[str, Any]) -> dict[str, Any]:
        """The config node as a run stores it, so that the run opens from any folder."""
        return node

    @abstractmethod
    def make(self, count: int) -> Backend: ...

    def make_rendered(self) -> RenderedBackend:
        raise UserError(f"{self.name} cannot render.")

    def make_one(self) -> gymnasium.Env[Any, Any] | None:
        """A Gymnasium instance to look into, if it has such. The caller closes it."""
        return None

    def figures(
        self, returns: Sequence[float], infos: Sequence[dict[str, Any]]
    ) -> dict[str, float]:
        """What to log of an evaluation's episodes, beside their mean return."""
        return {}
