"""What every rank does in a tick."""

import pickle
from collections.abc import Callable
from typing import Any, NamedTuple

from dqn.common.ranks import reducing
from dqn.ranks.exchange import Exchange
from dqn.ranks.group import Ranks, described
from dqn.ranks.shares import Resources, adapt, require_room
from dqn.runs.storage import weights_sha256
from dqn.schedules import Clock
from dqn.training.loop import Loop
from dqn.training.sources import Episode, Source

_TICKS_PER_COMPARISON = 1000


class Report(NamedTuple):
    """What was unusual in a rank's tick. Most ticks have nothing, and then nothing is sent."""

    idle_envs: int = 0  # those that made no step, as when they were reset
    episodes: tuple[Episode, ...] = ()
    error: str | None = None  # of its envs, which have then not answered
    lines: tuple[str, ...] = ()  # for the user
    digest: str | None = None  # of its weights, now and then


class SharedLoop:
    """Makes `loop` one of several that learn together.

    Attributes:
        env_error: What this rank's envs have raised.
        lines: What it has to tell the user, through rank 0.
        steps_of_others: Those that the other ranks have played.
    """

    def __init__(self, ranks: Ranks, loop: Loop) -> None:
        self.ranks, self.loop = ranks, loop
        learner = adapt(loop.learner, ranks.place)
        require_room(ranks.gather(Resources.of(loop)))
        ranks.use(learner.device)
        self.exchange = Exchange(learner, ranks.reduce)
        self.env_error: BaseException | None = None
        self.lines: list[str] = []
        self.steps_of_others = self._ticks = 0
        # After envs have failed: the episodes that other envs ended in that unfinished tick.
        self._held: list[Episode] | None = None
        loop.sources = [SharedSource(source, self) for source in loop.sources]

    def tick(self, source: Source, clock: Clock, learn: Callable[[], None]) -> list[Episode]:
        """A tick of `source` on all ranks. Returns the episodes of all."""
        if self._ticks == 0 and self.loop.playing:
            self.ranks.busy = True  # Playing the envs back after a resume takes long.
            self.loop.playing.catch_up()
            self.ranks.broadcast()
        self._ticks += 1
        steps, envs = source.steps, self.loop.envs.count if source is self.loop.playing else 0
        # A run whose envs failed first finishes that tick, on the ranks that had not.
        has_finished = self._held is not None and not self._unanswered
        own = [] if has_finished else self._own_tick(source, clock, learn)
        report = self._report(envs and envs - (source.steps - steps), own)
        reports = [each or Report() for each in self.ranks.gather(report if any(report) else None)]
        episodes = [*(self._held or ()), *own]
        for rank, theirs in enumerate(reports):
            if rank != self.ranks.place.rank:
                self.steps_of_others += envs - theirs.idle_envs
                episodes += theirs.episodes
        episodes.sort(key=lambda episode: episode.env)
        self._held = episodes if any(each.error for each in reports) else None
        self.hear(reports)
        return episodes

    def hear(self, reports: list[Report]) -> None:
        """Only rank 0 acts on them."""

    def _own_tick(self, source: Source, clock: Clock, learn: Callable[[], None]) -> list[Episode]:
        """If only the envs fail, the ranks stay in step and can be saved."""
        learnt = self._unanswered

        def learn_together() -> None:
            nonlocal learnt
            with reducing(self.exchange.reduce):
                learn()
            learnt = True

        try:
            return source.tick(clock, learn_together)
        except BaseException as error:
            if not (learnt and self._unanswered):
                raise
            self.env_error = error
            return []

    @property
    def _unanswered(self) -> bool:
        return self.loop.playing is not None and self.loop.playing.unanswered

    def _report(self, idle_envs: int, episodes: list[Episode]) -> Report:
        first = self.ranks.place.rank * self.loop.envs.count
        sent = [each._replace(env=first + each.env, info=_sendable(each.info)) for each in episodes]
        error = described(self.env_error) if self.env_error else None
        lines, self.lines[:] = tuple(self.lines), []
        digest = None
        if self._ticks % _TICKS_PER_COMPARISON == 0:
            digest = weights_sha256(self.loop.learner.network.weights(0))
        return Report(idle_envs, tuple(sent), error, lines, digest)

    def state_dict(self) -> dict[str, Any]:
        """Its entry in the loop's state."""
        held: Any = self._held  # As plain tuples, which a checkpoint can hold.
        held = held and [tuple(episode._replace(info={})) for episode in held]
        place = self.ranks.place
        sizes = {"size": place.size, "local_size": place.local_size}
        return {"ranks": sizes | {"steps_of_others": self.steps_of_others, "held": held}}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.steps_of_others, held = state["ranks"]["steps_of_others"], state["ranks"]["held"]
        self._held = held and [Episode(*episode) for episode in held]


class SharedSource:
    """A source whose ticks all ranks make together. The loop cannot tell it from another."""

    def __init__(self, source: Source, shared: SharedLoop) -> None:
        self._source, self._shared = source, shared
        self._plays = source is shared.loop.playing

    @property
    def steps(self) -> int:
        # Every rank reads all of the logged data, but plays only its own envs.
        return self._source.steps + (self._shared.steps_of_others if self._plays else 0)

    @property
    def used_up(self) -> bool:
        return self._source.used_up

    @property
    def can_be_saved(self) -> bool:
        return self._source.can_be_saved

    def start(self, loop: Loop) -> None:
        self._source.start(loop)

    def tick(self, clock: Clock, learn: Callable[[], None]) -> list[Episode]:
        return self._shared.tick(self._source, clock, learn)

    def state_dict(self) -> dict[str, Any]:
        return self._source.state_dict() | self._shared.state_dict()

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._source.load_state_dict(state)
        self._shared.load_state_dict(state)


def _sendable(info: dict[str, Any]) -> dict[str, Any]:
    """An episode's `info`, without what cannot go to another process."""
    kept = {}
    for key, value in info.items():
        try:
            kept[key] = pickle.loads(pickle.dumps(value))
        except Exception:  # An object may refuse in any way.
            continue
    return kept
