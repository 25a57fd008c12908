"""Every rank but 0: it plays and learns as it is told, and writes only its part of a checkpoint."""

import contextlib
import threading
from collections.abc import Callable
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

from dqn.common.errors import UserError
from dqn.config.settings import Settings
from dqn.ranks.participant import Participant, Report, sendable
from dqn.ranks.shares import Resources, require_same, share_of
from dqn.ranks.team import Team, described
from dqn.ranks.watch import RankLost
from dqn.runs.folder import RunFolder
from dqn.runs.migrations import migrated_share
from dqn.runs.storage import load_tensors, save_tensors
from dqn.training.console import diverted
from dqn.training.loop import Loop
from dqn.training.signals import StopRequests


def follow(
    team: Team, settings: Settings, build: Callable[[Settings], AbstractContextManager[Loop]]
) -> Any:
    """Carry out rank 0's orders. Returns its result, or raises as it did."""
    lines: list[str] = []

    def keep(line: str) -> None:
        if threading.current_thread() is threading.main_thread():  # Rank 0 speaks of signals.
            lines.append(line)

    follower = None
    with diverted(keep), contextlib.ExitStack() as stack:
        name, *arguments = team.order()
        if name == "build":
            require_same(settings, arguments[0], team.place.rank)
            settings = settings.changed(precision=arguments[0]["precision"])  # Its run stores it.
            loop = stack.enter_context(build(share_of(settings, team.place)))
            follower = Follower(team, loop, lines)
            stack.callback(follower.exchange.close)
            lines.clear()  # Rank 0 has said the same.
            team.answers(Resources.of(loop))
            arguments = follower.serve()
        team.watch.close()  # Rank 0 may leave as soon as it has the answer.
        with contextlib.suppress(RankLost):
            team.answers()
    if isinstance(outcome := arguments[0], BaseException):
        raise (follower and follower.env_error) or outcome
    return outcome


class Follower(Participant):
    """Has a method `on_NAME` for each order. `lines` collects what it has to tell the user."""

    def __init__(self, team: Team, loop: Loop, lines: list[str]) -> None:
        super().__init__(team, loop)
        self._lines, self._signals = lines, StopRequests()
        team.watch.signal = lambda: self._signals.received

    def serve(self) -> list[Any]:
        """Returns what came with the order to end. A signal goes to rank 0, which stops all."""
        self.loop.check = self.team.watch.check
        with self._signals.handled(when_stuck=lambda error: None):
            while True:
                name, *arguments = self.team.order()
                if name == "end":
                    return arguments
                self.team.answers(getattr(self, f"on_{name}")(*arguments))

    def on_start(
        self, token: Path, checkpoint: str | None, shared: dict[str, Any], plans: list[Any]
    ) -> Any:
        rank, folder = self.team.place.rank, RunFolder(token.parent)
        self.team.use(self.loop.learner.device)
        if not token.exists():
            return UserError(
                f"rank {rank} does not see {folder.path}. Each rank saves its replay there, so "
                "choose a run_dir that all machines have under the same path."
            )
        if checkpoint is None:
            self.exchange.load(shared)
            return None
        file = folder.checkpoint_of_rank(checkpoint, rank)
        if not file.exists():
            return UserError(
                f"{file} is missing, so the run cannot go on. A new one can start from its "
                f"weights: dqn train init_from={folder.quoted}"
            )
        try:
            state = migrated_share(load_tensors(file))["loop"]
        except UserError as error:
            return error
        self.loop.load_state_dict(state | {"learner": state["learner"] | shared, "plans": plans})
        return None

    def on_prepare(self, after_each_update: bool, shared: dict[str, Any] | None) -> list[str]:
        def after_update() -> None:
            self.on_load(self.team.broadcast())

        self.loop.after_update = after_update if after_each_update else None
        self.on_load(shared)
        self.catch_up()
        return self._take_lines()

    def on_tick(self, steps: int, finishing: bool, shared: dict[str, Any] | None) -> Any:
        self.on_load(shared)
        loop, first = self.loop, self.team.place.rank * self.loop.envs.count
        loop.clock.steps = steps
        episodes = [
            tuple(episode._replace(env=first + episode.env, info=sendable(episode.info)))
            for episode in ([] if finishing and not self.unanswered else loop.tick())
        ]
        error = described(self.env_error) if self.env_error else None
        played = loop.playing.steps if loop.playing else 0
        return tuple(Report(played, episodes, error, self._take_lines()))

    def on_digest(self) -> str:
        return self.digest()

    def on_load(self, shared: dict[str, Any] | None) -> None:
        if shared is not None:
            self.exchange.load(shared)

    def on_save(self, path: Path, checkpoint: str) -> OSError | None:
        state = self.loop.state_dict()
        state["learner"] = self.exchange.own_part(state["learner"])
        file = RunFolder(path).checkpoint_of_rank(checkpoint, self.team.place.rank)
        try:
            save_tensors(file, {"loop": state})
        except OSError as error:
            return error
        return None

    def _take_lines(self) -> list[str]:
        lines, self._lines[:] = list(self._lines), []
        return lines
