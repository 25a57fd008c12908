"""Every rank but 0: it plays and learns, and writes only its part of a checkpoint."""

import contextlib
import threading
from collections.abc import Callable
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, NamedTuple

from dqn.common.errors import UserError
from dqn.config.settings import Settings
from dqn.config.surveyed import as_surveyed_for
from dqn.ranks.group import RankLost, Ranks
from dqn.ranks.shared_loop import SharedLoop
from dqn.ranks.shares import require_same, share_of
from dqn.runs.folder import RunFolder
from dqn.runs.migrations import migrated_share
from dqn.runs.storage import load_tensors, save_tensors
from dqn.training.console import diverted
from dqn.training.loop import Loop


class Start(NamedTuple):
    """Where rank 0 is, once it has the run's folder."""

    token: Path  # a file in that folder
    checkpoint: str | None  # its id, if the run is resumed
    agent: dict[str, Any]
    steps: int
    loop: dict[str, Any]  # the entries of a loop's state that hold for all ranks
    has_on_update: bool  # whether a callback may change the agent after each update


class Save(NamedTuple):
    """Rank 0 is about to write the checkpoint of this id."""

    folder: Path
    checkpoint: str


class Finished(NamedTuple):
    """What rank 0 returns."""

    result: Any


def follow(
    ranks: Ranks, settings: Settings, build: Callable[[Settings], AbstractContextManager[Loop]]
) -> Any:
    """Train along with rank 0. Returns its result, or raises as it did."""
    lines: list[str] = []

    def keep(line: str) -> None:
        if threading.current_thread() is threading.main_thread():  # Rank 0 speaks of signals.
            lines.append(line)

    of_rank_0 = ranks.broadcast()
    if isinstance(of_rank_0, Finished):
        return of_rank_0.result
    settings = as_surveyed_for(Settings.of(of_rank_0), settings)  # as after a restart
    require_same(settings, of_rank_0, ranks.place.rank)
    settings = settings.changed(precision=of_rank_0["precision"])  # Its run stores it.
    with diverted(keep), build(share_of(settings, ranks.place)) as loop:
        shared = SharedLoop(ranks, loop)
        shared.lines = lines
        lines.clear()  # Rank 0 has said the same.
        loop.check = ranks.check
        with contextlib.closing(shared.exchange), ranks.signals.handled(lambda error: None):
            try:
                _start(shared, ranks.broadcast())
                while not (finished := _await_rank_0(shared)):
                    loop.tick()
            except RankLost as lost:
                raise (shared.env_error or lost) from None
    return finished.result


def _await_rank_0(shared: SharedLoop) -> Finished | None:
    """Rank 0 runs the callbacks. Meanwhile it may change the agent, save the run, or end it."""
    while (message := shared.ranks.broadcast()) is not None:
        if isinstance(message, Finished):
            return message
        if isinstance(message, Save):
            shared.ranks.gather(_save(shared, message))
        else:
            shared.exchange.load(message)
    return None


def _start(shared: SharedLoop, start: Start) -> None:
    loop, rank, folder = shared.loop, shared.ranks.place.rank, RunFolder(start.token.parent)
    if not start.token.exists():
        raise UserError(
            f"it does not see {folder.path}. Each rank saves its replay there, so choose a "
            "run_dir that all machines have under the same path."
        )
    if start.checkpoint is None:
        shared.exchange.load(start.agent)
    elif (file := folder.checkpoint_of_rank(start.checkpoint, rank)).exists():
        state = migrated_share(load_tensors(file))["loop"]
        loop.load_state_dict(state | start.loop | {"learner": state["learner"] | start.agent})
        # That was rank 0's count of the others' steps. Schedules go by the steps of all.
        shared.steps_of_others += start.steps - loop.clock.steps
        loop.clock.steps = start.steps
        loop.clock.follow_on_from(start.loop["plans"])
    else:
        raise UserError(
            f"{file} is missing, so the run cannot go on. A new one can start from its "
            f"weights: dqn train init_from={folder.quoted}"
        )

    def after_update() -> None:
        _await_rank_0(shared)

    loop.after_update = after_update if start.has_on_update else None
    shared.ranks.gather()


def _save(shared: SharedLoop, save: Save) -> OSError | None:
    state = shared.loop.state_dict()
    state["learner"] = shared.exchange.own_part(state["learner"])
    file = RunFolder(save.folder).checkpoint_of_rank(save.checkpoint, shared.ranks.place.rank)
    try:
        save_tensors(file, {"loop": state})
    except OSError as error:
        return error
    return None
