"""The journal of a service, as logged episodes."""

import contextlib
import dataclasses

import numpy as np

from dqn.api.service.joining import Joiner, Piece
from dqn.api.service.journal import FILE, Journal, Kind, row_type
from dqn.common.errors import UserError
from dqn.data import LoggedEpisode
from dqn.envs import Spaces
from dqn.runs.folder import RunFolder


def journaled(folder: RunFolder, spaces: Spaces) -> tuple[Spaces, list[LoggedEpisode]]:
    """All whole steps that the journal holds, and their spaces. The service may be running.

    An episode that is open or was dropped counts as cut at its latest observation.
    """
    joiner = Joiner()
    with contextlib.closing(Journal(folder.path / FILE)) as journal:
        ended = [piece for event in journal.events() if (piece := joiner.take(event))]
    pieces = [piece for piece in (*ended, *joiner.open.values()) if piece.steps]
    if not pieces:
        raise UserError(
            f"{folder.path} has no whole step yet. A step needs its reward, and then the episode's "
            "next observation or its end."
        )
    kind = row_type(spaces)
    if any((piece.array(kind)["mask"] != spaces.actions.existing).any() for piece in pieces):
        spaces = dataclasses.replace(spaces, masked=True)  # The saved policy may not know yet.
    return spaces, [_episode(piece, piece.array(kind), spaces) for piece in pieces]


def _episode(piece: Piece, rows: np.ndarray, spaces: Spaces) -> LoggedEpisode:
    return LoggedEpisode(
        [rows[str(at)].copy() for at in range(len(spaces.fields))],
        rows["action"][:-1].copy(),
        np.array(piece.rewards[: piece.steps]),
        piece.end == Kind.TERMINATED,
        rows["mask"].copy() if spaces.has_masks else None,
        chances=rows["chance"][:-1].copy(),
    )
