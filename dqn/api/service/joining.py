"""Sorts the journal's events into their episodes, and joins each reward to its decision."""

import itertools
import json
import math
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch

from dqn.api.service.journal import Event, Kind


@dataclass
class Piece:
    """Steps of one episode that follow each other.

    Attributes:
        rows: Its decisions. The last of a piece is also the first of the episode's next piece.
        since: The count of decisions, over all episodes, at its first.
        rewards: What each of them earned, as far as that is known.
        total: The episode's rewards so far, with those of its earlier pieces.
        length: How many those are.
        end: How the episode ended after it, if it did.
    """

    rows: list[bytes]
    since: int
    rewards: list[float] = field(default_factory=list)
    total: float = 0.0
    length: int = 0
    end: int | None = None

    @property
    def steps(self) -> int:
        """Those that are whole: they have their reward, and the observation that followed."""
        return len(self.rows) - 1

    def array(self, row_type: np.dtype) -> np.ndarray:
        return np.frombuffer(b"".join(self.rows), row_type)


class Joiner:
    """Holds an episode's steps back until it ends, or until one of two limits is reached.

    Args:
        longest: The most steps of a piece.
        oldest: A piece ends with its first decision that comes so many decisions after its start.
    """

    def __init__(self, longest: float = math.inf, oldest: float = math.inf) -> None:
        self._longest, self._oldest = longest, oldest
        self.open: dict[str, Piece] = {}

    def take(self, event: Event) -> Piece | None:
        """The piece that `event` completes, if any."""
        piece = self.open.get(event.episode)
        if piece is None:
            if event.kind == Kind.DECISION:  # Anything else follows a decision that was deleted.
                self.open[event.episode] = Piece([event.row], event.decisions)
            return None
        if event.kind == Kind.DECISION:
            piece.rows.append(event.row)
            if piece.steps < self._longest and event.decisions - piece.since < self._oldest:
                return None
            self.open[event.episode] = replace(
                piece, rows=[event.row], since=event.decisions, rewards=[]
            )
            return piece
        if event.kind != Kind.DROPPED:
            piece.rewards.append(event.reward)
            piece.total += event.reward
            piece.length += 1
            if event.kind == Kind.REWARD:
                return None
            # What follows a termination counts for nothing, so any observation will do.
            piece.rows.append(event.row or piece.rows[-1])
        piece.end = event.kind
        return self.open.pop(event.episode)

    def state_dict(self) -> dict[str, Any]:
        """Two values, since a safe load is slow for many small ones."""
        pieces = self.open.items()
        notes = {name: [len(x.rows), x.since, x.rewards, x.total, x.length] for name, x in pieces}
        rows = b"".join(row for _, piece in pieces for row in piece.rows)
        return {"notes": json.dumps(notes), "rows": torch.tensor(np.frombuffer(rows, np.uint8))}

    def load_state_dict(self, state: dict[str, Any], row_type: np.dtype) -> None:
        rows = (row.tobytes() for row in np.frombuffer(state["rows"].numpy().tobytes(), row_type))
        self.open = {
            name: Piece(list(itertools.islice(rows, count)), *rest)
            for name, (count, *rest) in json.loads(state["notes"]).items()
        }
