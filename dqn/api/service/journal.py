"""Every call that an agent has accepted, in order, in a SQLite file."""

import contextlib
import sqlite3
from collections.abc import Iterator
from enum import IntEnum
from pathlib import Path
from typing import NamedTuple

import numpy as np

from dqn.common.errors import UserError
from dqn.envs import Spaces

FILE = "journal.sqlite"
_TABLE = """
CREATE TABLE IF NOT EXISTS events (
    number INTEGER PRIMARY KEY,
    decisions INTEGER NOT NULL,
    episode TEXT NOT NULL,
    kind INTEGER NOT NULL,
    reward REAL NOT NULL,
    row BLOB NOT NULL
)
"""


class Kind(IntEnum):
    DECISION = 0
    REWARD = 1
    TERMINATED = 2
    TRUNCATED = 3
    DROPPED = 4


class Event(NamedTuple):
    """One entry of the journal.

    Attributes:
        number: Its place, from 1.
        decisions: How many decisions there have been, up to and with it.
        episode: The caller's name for the episode.
        kind: A `Kind`.
        reward: What the episode's latest decision earned, if the event is one that tells.
        row: Of a decision or a truncation, the bytes of one item of `row_type`.
    """

    number: int
    decisions: int
    episode: str
    kind: int
    reward: float = 0.0
    row: bytes = b""


def row_type(spaces: Spaces) -> np.dtype:
    """An observation's fields, its legal actions, and the action taken, with its chance."""
    frames = [(str(at), field.dtype, field.shape) for at, field in enumerate(spaces.fields)]
    actions = spaces.actions
    choice = [("mask", "?", actions.options), ("action", "i8", actions.index_shape)]
    return np.dtype([*frames, *choice, ("chance", "f8")])


class Journal:
    """A connection to the file, for one thread at a time. Others may read while one writes."""

    def __init__(self, path: Path, writes: bool = False) -> None:
        self._path = path
        if any(file.is_symlink() for file in path.parent.glob(f"{path.name}*")):
            raise UserError(f"{path} must be a file of its run, and not a link.")
        address = f"{path.absolute().as_uri()}?mode={'rwc' if writes else 'rw'}"
        with self._reading():
            self._db = sqlite3.connect(
                address, uri=True, isolation_level=None, check_same_thread=False
            )
            # A commit then outlasts the process at once, and a power cut from the next `sync` on.
            self._db.execute("PRAGMA synchronous = NORMAL")
            if writes:
                self._db.execute("PRAGMA journal_mode = WAL")
                self._db.execute(_TABLE)

    def add(self, event: Event) -> None:
        """Commit `event`. If this raises, nothing has been added."""
        self._db.execute("INSERT INTO events VALUES (?, ?, ?, ?, ?, ?)", event)

    def events(self, after: int = 0, most: int = -1) -> Iterator[Event]:
        """Those whose number is above `after`, in order. By default, all of them."""
        query = "SELECT * FROM events WHERE number > ? ORDER BY number LIMIT ?"
        with self._reading():
            yield from map(Event._make, self._db.execute(query, (after, most)))

    def forget(self, number: int, decisions: int, most: int) -> None:
        """Delete up to `most` of the oldest events, if they are before both of these counts."""
        self._db.execute(
            "DELETE FROM events WHERE number < min(?, ? + (SELECT min(number) FROM events)) "
            "AND decisions < ?",
            (number, most, decisions),
        )

    def sync(self) -> None:
        """Put all events on the disk itself, without holding a writer up."""
        self._db.execute("PRAGMA wal_checkpoint(PASSIVE)").fetchall()

    def close(self) -> None:
        self._db.close()

    @contextlib.contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.DatabaseError as error:
            raise UserError(f"{self._path} cannot be read: {error}.") from None
