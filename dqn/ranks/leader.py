"""Rank 0: it holds the run folder, runs the callbacks, and has the other ranks follow."""

import contextlib
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from dqn.common.errors import UserError
from dqn.common.ranks import reducing
from dqn.ranks.participant import Participant, Report
from dqn.ranks.shares import Resources, require_room
from dqn.ranks.team import Team, described
from dqn.ranks.watch import RankLost
from dqn.runs.folder import RunFolder
from dqn.schedules import Clock
from dqn.training.console import say
from dqn.training.live_run import LiveRun
from dqn.training.loop import Loop
from dqn.training.sources import Episode, Source

_TICKS_PER_COMPARISON = 1000


class Leader(Participant):
    """Gives the orders. Only this rank looks at time, signals and callbacks, so all agree.

    Args:
        team: Its other ranks have been told to build their loops.
        loop: This rank's.
        has_callbacks: Whether there are callbacks that may change the agent.
    """

    def __init__(self, team: Team, loop: Loop, has_callbacks: bool) -> None:
        super().__init__(team, loop)
        require_room([Resources.of(loop), *team.answers()])
        team.use(loop.learner.device)
        self._has_callbacks, self._ticked = has_callbacks, False
        self._mark: list[Any] | None = None  # of the agent, when the others last had the same
        self._steps_of_others = 0
        # After envs have failed: the episodes that other envs ended in that unfinished tick.
        self._held: list[Episode] | None = None
        self._said: set[str] = set()

    def start(self, run: LiveRun, folder: RunFolder, checkpoint: str | None) -> None:
        """Bring the other ranks to where `run` is: at the start, or at the id `checkpoint`."""
        self._folder, watch = folder, self.team.watch
        watch.on_lost, watch.on_signal = run.fail, run.signals.request
        # Another machine may have a folder of its own under this path.
        with tempfile.NamedTemporaryFile(dir=folder.follow().absolute(), prefix=".") as token:
            shared, plans = self.exchange.state(), self.loop.clock.plans()
            self._ask("start", Path(token.name), checkpoint, shared, plans)

    def describe(self) -> str:
        """For the lines shown at the start."""
        size, envs = self.team.place.size, self.loop.envs.count
        each = f", with {envs} envs each" if envs else ""
        text = f"{size}, joined by {self.team.transport}{each}"
        return f"{text}; the batch and the memory above are those of one rank"

    def tick(self, source: Source, clock: Clock, learn: Callable[[], None]) -> list[Episode]:
        if not self._ticked:
            self._prepare()
        elif clock.ticks % _TICKS_PER_COMPARISON == 0:
            self._compare()
        # A run whose envs failed first finishes that tick, on the ranks that had not.
        finishing = self._held is not None
        self.team.order("tick", clock.steps, finishing, self._changes())
        idle = finishing and not self.unanswered
        episodes = [*(self._held or ()), *([] if idle else super().tick(source, clock, learn))]
        reports = [Report(*answer) for answer in self.team.answers()]
        self._steps_of_others = sum(report.steps for report in reports)
        errors = [self.env_error] if self.env_error else []
        for rank, report in enumerate(reports, 1):
            episodes += [Episode(*episode) for episode in report.episodes]
            errors += [UserError(f"rank {rank}: {report.error}")] if report.error else []
            self._say(rank, report.lines)
        episodes.sort(key=lambda episode: episode.env)
        self._held = episodes if errors else None
        self._note_agent()
        if errors:
            raise errors[0]
        return episodes

    def _prepare(self) -> None:
        self._ticked, callbacks = True, self.loop.after_update

        def after_update() -> None:
            self._note_agent()
            with self.team.watch.timing(None), reducing(None):
                assert callbacks
                callbacks()
            self.team.broadcast(self._changes())

        self.loop.after_update = callbacks and after_update
        # A callback's `on_start` may have changed the agent.
        state = self.exchange.state() if self._has_callbacks else None
        self.team.order("prepare", callbacks is not None, state)
        self.catch_up()
        for rank, lines in enumerate(self.team.answers(), 1):
            self._say(rank, lines)
        self._note_agent()

    def _note_agent(self) -> None:
        self._mark = self.exchange.mark() if self._has_callbacks else None

    def _changes(self) -> dict[str, Any] | None:
        """The agent, if a callback has changed it since `_note_agent`."""
        changed = self._has_callbacks and self.exchange.mark() != self._mark
        return self.exchange.state() if changed else None

    def _compare(self) -> None:
        """Machines of different kinds round the same step differently, and would drift apart."""
        if self._changes() is None and set(self._ask("digest")) != {self.digest()}:
            self._ask("load", self.exchange.state())
            self._say(0, ["The other ranks' weights drift from these, and are set to them again."])

    def _say(self, rank: int, lines: list[str]) -> None:
        for line in lines:
            if line not in self._said:
                self._said.add(line)
                say(f"Rank {rank}: {line}")

    def _ask(self, *order: Any) -> list[Any]:
        self.team.order(*order)
        answers = self.team.answers()
        for answer in answers:
            if isinstance(answer, Exception):
                raise answer
        return answers

    @property
    def steps_of_others(self) -> int:
        return self._steps_of_others

    @property
    def can_be_saved(self) -> bool:
        return self.team.in_step and self.team.watch.lost is None

    def save(self, checkpoint: str) -> None:
        """Have each other rank write its file of the id `checkpoint`."""
        self._ask("save", self._folder.follow().absolute(), checkpoint)

    def state_dict(self) -> dict[str, Any]:
        held: Any = self._held  # As plain tuples, which a checkpoint can hold.
        held = held and [tuple(episode._replace(info={})) for episode in held]
        place = self.team.place
        own = {"size": place.size, "local_size": place.local_size}
        return {"ranks": own | {"steps_of_others": self._steps_of_others, "held": held}}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._steps_of_others, held = state["ranks"]["steps_of_others"], state["ranks"]["held"]
        self._held = held and [Episode(*episode) for episode in held]


@contextlib.contextmanager
def leading(team: Team, result: Callable[[], Any]) -> Iterator[None]:
    """However rank 0 leaves this, the others end the same way: with `result()`, or an error."""
    try:
        yield
    except BaseException as error:
        if team.in_step:
            _end(team, _as_the_others_get_it(error))
        raise
    _end(team, result())


def _as_the_others_get_it(error: BaseException) -> BaseException:
    if isinstance(error, SystemExit):
        return SystemExit(error.code)
    if isinstance(error, KeyboardInterrupt):
        return KeyboardInterrupt()
    return RankLost(f"rank 0 has stopped: {described(error)}")


def _end(team: Team, outcome: Any) -> None:
    with contextlib.suppress(RankLost):  # By now there is nothing left to lose.
        team.order("end", outcome)
        team.answers()
