"""Rank 0: it holds the run folder, runs the callbacks, and has the other ranks follow."""

import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

from dqn.common.errors import UserError
from dqn.common.ranks import reducing
from dqn.ranks.follower import Save, Start
from dqn.ranks.group import Ranks
from dqn.ranks.shared_loop import Report, SharedLoop
from dqn.runs.folder import RunFolder
from dqn.schedules import Clock
from dqn.training.console import say
from dqn.training.live_run import LiveRun
from dqn.training.loop import Loop
from dqn.training.sources import Episode, Source


class Leader(SharedLoop):
    """Only this rank looks at time, signals and callbacks, so all agree on when to save and stop.

    Args:
        ranks: The others have been told to build their loops.
        loop: This rank's.
        has_callbacks: Whether there are callbacks that may change the agent.
    """

    def __init__(self, ranks: Ranks, loop: Loop, has_callbacks: bool) -> None:
        super().__init__(ranks, loop)
        self._has_callbacks = self._others_differ = has_callbacks  # `on_start` may do anything.
        self._mark: list[Any] | None = None  # of the agent, before the callbacks ran
        self._in_tick = False
        self._said: set[str] = set()

    def start(self, run: LiveRun, folder: RunFolder, checkpoint: str | None) -> None:
        """Bring the other ranks to where `run` is: at the start, or at the id `checkpoint`."""
        self._run, self._folder, clock = run, folder, self.loop.clock
        self.ranks.on_lost, self.ranks.signals = run.fail, run.signals
        state = self.exchange.state(), clock.steps, self.state_dict() | {"plans": clock.plans()}
        # Another machine may have a folder of its own under this path.
        with tempfile.NamedTemporaryFile(dir=folder.follow().absolute(), prefix=".") as token:
            start = Start(Path(token.name), checkpoint, *state, run.listens_to("on_update"))
            self.ranks.broadcast(start)
            self.ranks.gather()

    def describe(self) -> str:
        """For the lines shown at the start."""
        size, envs = self.ranks.place.size, self.loop.envs.count
        each = f", with {envs} envs each" if envs else ""
        text = f"{size}, joined by {self.ranks.transport}{each}"
        return f"{text}; the batch and the memory above are those of one rank"

    def tick(self, source: Source, clock: Clock, learn: Callable[[], None]) -> list[Episode]:
        self._in_tick = True
        self.loop.after_update = self.loop.after_update and self._after_update
        self._let_others_go_on()
        return super().tick(source, clock, learn)

    def hear(self, reports: list[Report]) -> None:
        self._in_tick = False
        self._note_agent()
        for rank, report in enumerate(reports):
            self._say(rank, *report.lines)
        # Machines of different kinds round the same step differently.
        if len({report.digest for report in reports}) > 1:
            self._others_differ = True
            self._say(0, "The other ranks' weights drift from these, and are set to them again.")
        for rank, report in enumerate(reports):
            if report.error:
                raise self.env_error or UserError(f"rank {rank}: {report.error}")

    def _after_update(self) -> None:
        self._note_agent()
        self.ranks.busy = True
        with reducing(None):
            self._run.emit("on_update")
        self._let_others_go_on()

    def _note_agent(self) -> None:
        self._mark = self.exchange.mark() if self._has_callbacks else None

    def _let_others_go_on(self) -> None:
        """They first get the agent, if a callback has changed it since `_note_agent`."""
        if self._others_differ or (self._has_callbacks and self.exchange.mark() != self._mark):
            self.ranks.broadcast(self.exchange.state())
        self._others_differ = False
        self.ranks.broadcast()

    def _say(self, rank: int, *lines: str) -> None:
        for line in lines:
            if line not in self._said:
                self._said.add(line)
                say(f"Rank {rank}: {line}")

    @property
    def can_be_saved(self) -> bool:
        return not self._in_tick and self.ranks.lost is None

    def save(self, checkpoint: str) -> None:
        """Have each other rank write its file of the id `checkpoint`."""
        self.ranks.broadcast(Save(self._folder.follow().absolute(), checkpoint))
        for error in self.ranks.gather():
            if error:
                raise error
