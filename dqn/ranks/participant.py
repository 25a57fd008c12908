"""What every rank does in a tick, whether it gives the orders or follows them."""

import pickle
from collections.abc import Callable
from typing import Any, NamedTuple

from dqn.common.ranks import reducing
from dqn.ranks.exchange import Exchange
from dqn.ranks.shares import adapt
from dqn.ranks.team import Team
from dqn.runs.storage import weights_sha256
from dqn.schedules import Clock
from dqn.training.loop import Loop
from dqn.training.sources import Episode, Source


class Report(NamedTuple):
    """A rank's answer to a tick."""

    steps: int  # of its own envs, since the run began
    episodes: list[tuple[Any, ...]]
    error: str | None  # of its envs, which have then not answered
    lines: list[str]  # for the user


class Participant:
    """Makes `loop` one of several that learn together."""

    def __init__(self, team: Team, loop: Loop) -> None:
        self.team, self.loop = team, loop
        self.exchange = Exchange(adapt(loop.learner, team.place), team.reduce)
        self.env_error: BaseException | None = None
        loop.sources = [SharedSource(source, self) for source in loop.sources]

    def tick(self, source: Source, clock: Clock, learn: Callable[[], None]) -> list[Episode]:
        """A tick of `source`. If only the envs fail, the ranks stay in step and can be saved."""
        learnt = self.unanswered

        def learn_together() -> None:
            nonlocal learnt
            with reducing(self.exchange.reduce):
                learn()
            learnt = True

        try:
            with self.team.watch.timing("step"):
                return source.tick(clock, learn_together)
        except BaseException as error:
            if not (learnt and self.unanswered):
                raise
            self.env_error = error
            return []

    @property
    def unanswered(self) -> bool:
        """Whether this rank's envs owe the step that their actions were chosen for."""
        return self.loop.playing is not None and self.loop.playing.unanswered

    @property
    def steps_of_others(self) -> int:
        return 0

    def catch_up(self) -> None:
        """Play the envs back after a resume. That takes long, and so is no part of a tick."""
        if self.loop.playing:
            self.loop.playing.catch_up()

    def digest(self) -> str:
        return weights_sha256(self.loop.learner.network.weights(0))

    def state_dict(self) -> dict[str, Any]:
        """Its entries in the loop's state."""
        return {}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        pass


class SharedSource:
    """A source whose ticks all ranks make together. The loop cannot tell it from another."""

    def __init__(self, source: Source, rank: Participant) -> None:
        self._source, self._rank = source, rank
        self._plays = source is rank.loop.playing

    @property
    def steps(self) -> int:
        # Every rank reads all of the logged data, but plays only its own envs.
        return self._source.steps + (self._rank.steps_of_others if self._plays else 0)

    @property
    def used_up(self) -> bool:
        return self._source.used_up

    @property
    def can_be_saved(self) -> bool:
        return self._source.can_be_saved

    def start(self, loop: Loop) -> None:
        self._source.start(loop)

    def tick(self, clock: Clock, learn: Callable[[], None]) -> list[Episode]:
        return self._rank.tick(self._source, clock, learn)

    def state_dict(self) -> dict[str, Any]:
        return self._source.state_dict() | self._rank.state_dict()

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._source.load_state_dict(state)
        self._rank.load_state_dict(state)


def sendable(info: dict[str, Any]) -> dict[str, Any]:
    """An episode's `info`, without what cannot go to another process."""
    kept = {}
    for key, value in info.items():
        try:
            kept[key] = pickle.loads(pickle.dumps(value))
        except Exception:  # An object may refuse in any way.
            continue
    return kept
