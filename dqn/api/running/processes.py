"""Launching under `torchrun`: rank 0 launches as a lone process does, and the others follow it."""

import contextlib
import dataclasses
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from dqn.api.running.assembly import Parts, assembled
from dqn.common.ranks import Place
from dqn.config.settings import Settings
from dqn.ranks.follower import Finished, follow
from dqn.ranks.group import RankLost, Ranks, joined
from dqn.ranks.leader import Leader
from dqn.ranks.shares import as_settled, share_of
from dqn.runs.checkpoints import Checkpoints
from dqn.runs.folder import RunFolder
from dqn.training.live_run import LiveRun
from dqn.training.loop import Loop

Summaries = list[dict[str, Any]]  # one per seed


class SingleProcess:
    """Builds and starts a run that has no other ranks."""

    def assembled(
        self, settings: Settings, fresh: bool
    ) -> contextlib.AbstractContextManager[Parts | None]:
        return assembled(settings, fresh)

    def start(self, run: LiveRun, checkpoints: Checkpoints, folder: RunFolder) -> str:
        """Get ready to train in `folder`. Returns what to add to the lines shown at the start."""
        return ""


class RankZero(SingleProcess):
    """Builds its share of a run, and has the other ranks build and start theirs."""

    def __init__(self, ranks: Ranks) -> None:
        self._ranks = ranks
        self._folder: RunFolder | None = None

    @property
    def path(self) -> Path | None:
        """Where the run is now, once it has started."""
        return self._folder.path.absolute() if self._folder else None

    @contextlib.contextmanager
    def assembled(self, settings: Settings, fresh: bool) -> Iterator[Parts]:
        share = share_of(settings, self._ranks.place)
        self._ranks.broadcast(settings.model_dump())
        with assembled(share, fresh) as parts:
            assert parts is not None  # Only several seeds may have to run in turn.
            may_change = bool(settings.callbacks or parts.chooser)
            self._leader = Leader(self._ranks, parts.loop, may_change)
            settings = settings.suited(parts.loop.envs.spec.is_factored)
            whole = as_settled(settings, parts.settings, self._ranks.place)
            with contextlib.closing(self._leader.exchange):
                yield dataclasses.replace(parts, settings=whole)

    def start(self, run: LiveRun, checkpoints: Checkpoints, folder: RunFolder) -> str:
        self._folder, checkpoints.others = folder, self._leader
        self._leader.start(run, folder, checkpoints.latest)
        return f"\n{'ranks':<8}{self._leader.describe()}"


def launched(
    settings: Settings,
    launch: Callable[[SingleProcess], Summaries],
    on_folder: Callable[[RunFolder], None],
) -> Summaries:
    """Call `launch`, unless this is a rank other than 0, which gives `on_folder` the run's."""
    if (place := Place.here()).size == 1:
        return launch(SingleProcess())
    share_of(settings, place)  # Each rank refuses this by itself, without waiting for the others.
    with joined(place) as ranks:
        if place.rank:
            summaries, path = follow(ranks, settings, _loop_of)
            if path is not None:
                on_folder(RunFolder(path))
            return summaries
        process = RankZero(ranks)
        summaries = launch(process)
        with contextlib.suppress(RankLost):  # By now there is nothing left to lose.
            ranks.broadcast(Finished((summaries, process.path)))
        return summaries


@contextlib.contextmanager
def _loop_of(share: Settings) -> Iterator[Loop]:
    with assembled(share, fresh=False) as parts:
        assert parts is not None
        yield parts.loop
