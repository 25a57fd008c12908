"""Where a loop's experience comes from. Each source makes steps, and the learner follows them."""

import math
from abc import abstractmethod
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

from dqn.common.errors import UserError
from dqn.data import Log
from dqn.envs import Step
from dqn.schedules import Clock

if TYPE_CHECKING:
    from dqn.training.loop import Loop

# Callbacks and schedules cost little beside these, and a stop is still soon.
_UPDATES_PER_TICK = 16


class Episode(NamedTuple):
    """A whole episode of training.

    Attributes:
        member: The index of the seed that played it.
        env: The index of its env, among that seed's.
        total_reward: The sum of its rewards, unclipped. In self-play, the first player's.
        length: Its steps.
        info: What the env's last `step` gave as `info`.
    """

    member: int
    env: int
    total_reward: float
    length: int
    info: dict[str, Any]


class Source(Protocol):
    """A loop takes its ticks from the first of its sources that is not used up."""

    @property
    def steps(self) -> int:
        """How many it has made for each seed. The clock shows the sum over the sources."""

    @property
    def used_up(self) -> bool: ...

    @property
    def can_be_saved(self) -> bool: ...

    def start(self, loop: "Loop") -> None:
        """Get ready for the first tick."""

    def tick(self, clock: Clock, learn: Callable[[], None]) -> list[Episode]:
        """Make some steps, call `learn` for the updates that are due, and return what ended."""

    def state_dict(self) -> dict[str, Any]:
        """Its entries in the loop's state, under keys that no other source has."""

    def load_state_dict(self, state: dict[str, Any]) -> None: ...


class EnvSource(Source):
    """A source that plays the loop's envs.

    Attributes:
        play_back: Whether a resume may step them, to bring them back to where they were.
    """

    used_up, can_be_saved, play_back = False, True, True

    @property
    def steps_to_play_back(self) -> int:
        """The most that `catch_up` will make."""
        return 0

    @property
    @abstractmethod
    def unanswered(self) -> bool:
        """Whether actions are chosen and stored, and the envs still owe their step."""

    @abstractmethod
    def shown(self) -> Step:
        """What the envs show now."""

    @abstractmethod
    def lend(self) -> None:
        """Somebody else is about to reset and step the envs."""

    @abstractmethod
    def catch_up(self) -> None:
        """Bring the envs to the loaded state, unless they are there."""


class Reading:
    """Steps of logged data. The learner holds all of it from the start, so only the clock moves.

    Args:
        log: The data.
        steps_per_update: As in the learner's cadence.
        limit: The steps after which it is used up.
    """

    can_be_saved = True

    def __init__(self, log: Log, steps_per_update: float, limit: float = math.inf) -> None:
        self.log, self.limit, self.steps = log, limit, 0
        self._stride = math.ceil(_UPDATES_PER_TICK * steps_per_update)

    @property
    def used_up(self) -> bool:
        return self.steps >= self.limit

    def start(self, loop: "Loop") -> None:
        pass

    def tick(self, clock: Clock, learn: Callable[[], None]) -> list[Episode]:
        # On multiples of the stride, so that an extended run ticks where a longer one would.
        end = (self.steps // self._stride + 1) * self._stride
        self.steps = clock.steps = int(min(end, self.limit, clock.total_steps))
        learn()
        return []

    def state_dict(self) -> dict[str, Any]:
        return {"data": {"steps": self.steps, "fingerprint": self.log.fingerprint}}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        if state["data"]["fingerprint"] != self.log.fingerprint:
            raise UserError(
                "the data has changed since this run was saved, so the run cannot go on. Put the "
                "original back, or start a new run on the new data with init_from=RUN."
            )
        self.steps = state["data"]["steps"]
