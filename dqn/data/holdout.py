"""Sets episodes of a log aside: some to choose the weights on, and some to estimate on."""

import math
import zlib
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from dqn.data.log import Log

FEWEST_TRANSITIONS = 100  # A smaller log can spare none.
_FEWEST_EPISODES, _STRETCHES = 50, 100
_MANY_PIECES, _SAMPLED = 1000, 1024
_MOST_COPIES = 3  # More pieces than this with one first observation show a state that recurs.
_BYTES_AT_ONCE = 2**20


@dataclass(frozen=True, eq=False)
class Split:
    """What each of a log's R rows is used for. An episode's last row starts no step.

    Attributes:
        piece: The index of the row's piece, [R]. A piece is an episode or, in a log of few
            episodes, a stretch of one. All its rows have the same use. Copies share one index.
        learn: Whether the policy learns from the row's step, [R].
        choose: Whether its weights are chosen on it, [R].
        estimate: Whether it has had no say in the policy, and so can judge it, [R].
        by_episode: Whether each piece is a whole episode.
    """

    piece: np.ndarray
    learn: np.ndarray
    choose: np.ndarray
    estimate: np.ndarray
    by_episode: bool

    @classmethod
    def unseen(cls, log: Log) -> "Split":
        """For a log of which the policy knows nothing."""
        piece, none = _pieces(log, _stretch(log)), np.zeros(len(log), bool)
        return cls(piece, none, none, ~log.last, bool(piece[-1] + 1 == log.episodes))


class Holdout(NamedTuple):
    """The rule by which a run split its log. A policy's file holds it, and none of the data.

    A piece's use follows from a hash of its content, so the rule also serves a log that has been
    sorted, filtered or added to since. Where first observations tell the pieces apart, only those
    are hashed. So a piece keeps its use if it is copied, grows longer or gets other rewards. In a
    log of few states, pieces are equal by chance. They are numbered, and each is drawn on its own.

    Attributes:
        stretch: The most steps in a piece.
        pieces: How many the log had.
        total: The sum of their hashes, which tells the log in any order.
        salt: Makes the draws differ from log to log. It comes from the first pieces, so that a
            run on a log that has grown holds out what the run that it starts from did.
        edges: Pieces that draw less than the first are to estimate on, and then up to the second,
            to choose on.
        sample: The hashes of some pieces that the log held only once.
        chance: How likely a new piece is to equal a given one of those.
        by_start: Whether only a piece's first observation is hashed.
    """

    stretch: int
    pieces: int
    total: int
    salt: int
    edges: list[float]
    sample: list[int]
    chance: float
    by_start: bool

    @classmethod
    def of(cls, log: Log, choose: float = 0.0, estimate: float = 0.0) -> "Holdout":
        """The rule that holds out these shares of the pieces of `log`. No seed changes it."""
        stretch = _stretch(log)
        piece = _pieces(log, stretch)
        contents, starts = (_hashes(log, piece, by_start) for by_start in (False, True))
        originals = starts[np.unique(contents, return_index=True)[1]]
        by_start = _share_among_more(1, originals) <= 0.05
        by_start &= _share_among_more(_MOST_COPIES, starts) <= 0.01
        hashes = starts if by_start else contents
        count, salt = len(hashes), int(hashes[:_FEWEST_EPISODES].sum())
        shares = (estimate, choose) if log.transitions >= FEWEST_TRANSITIONS else (0, 0)
        edges = np.cumsum(shares, dtype=float)
        if count < _MANY_PIECES:  # Chance could leave a part far too small.
            held = np.cumsum([math.ceil(round(share * count, 6)) for share in shares])
            draws = np.sort(_draws(hashes, salt, by_start))
            edges = np.append(0.0, draws[1:])[held.clip(max=count - 1)]
        distinct, times = np.unique(originals if by_start else contents, return_counts=True)
        once = distinct[times == 1]
        # Good and Turing's estimate, with one more pair, since a log may lack them by luck.
        chance = 2 * (int((times == 2).sum()) + 1) / max(len(once), 1) / int(times.sum())
        total, sample = int(hashes.sum()), once[:_SAMPLED].tolist()
        return cls(stretch, count, total, salt, edges.tolist(), sample, chance, by_start)

    def split(self, log: Log) -> Split:
        """The use of each row of `log`: the run's own log, another, or one that is partly each."""
        piece = _pieces(log, self.stretch)
        hashes = _hashes(log, piece, self.by_start)
        draws = _draws(hashes, self.salt, self.by_start)
        original = _first_of_equals(hashes) if self.by_start else np.arange(len(hashes))
        estimate, held = (draws < edge for edge in self.edges)
        if int(hashes[: self.pieces].sum()) == self.total:
            added = original >= self.pieces
            estimate[added] = held[added] = True
        elif not self._shares_pieces_with(hashes):
            return Split.unseen(log)
        learn, choose, estimate = (
            use[piece] & ~log.last for use in (~held, held & ~estimate, estimate)
        )
        return Split(original[piece], learn, choose, estimate, len(hashes) == log.episodes)

    def _shares_pieces_with(self, hashes: np.ndarray) -> bool:
        """More of them than would be alike by chance, as short episodes of few states often are."""
        found = np.isin(np.array(self.sample, np.uint64), hashes).sum()
        expected = len(self.sample) * -math.expm1(-self.chance * len(hashes))
        return bool(found > expected + 4 * math.sqrt(expected))


def _stretch(log: Log) -> int:
    if log.episodes >= _FEWEST_EPISODES:
        return 2**62
    return max(1, log.transitions // _STRETCHES)


def _pieces(log: Log, stretch: int) -> np.ndarray:
    return np.cumsum((_places(log.first) % stretch == 0) & ~log.last) - 1


def _places(first: np.ndarray) -> np.ndarray:
    """How far each item is from the latest that is `first`."""
    index = np.arange(len(first))
    return index - np.maximum.accumulate(index * first)


def _share_among_more(most: int, hashes: np.ndarray) -> float:
    """The share of `hashes` that occur more than `most` times."""
    times = np.unique(hashes, return_counts=True)[1]
    return float(times[times > most].sum() / len(hashes))


def _first_of_equals(hashes: np.ndarray) -> np.ndarray:
    _, first, kind = np.unique(hashes, return_index=True, return_inverse=True)
    return first[kind]


def _hashes(log: Log, piece: np.ndarray, by_start: bool) -> np.ndarray:
    """One uint64 for each piece. Stored rules rest on these, so they must never change."""
    first = np.diff(piece, prepend=-1) > 0
    if by_start:
        return _row_hashes(np.zeros(first.sum()), *(frames[first] for frames in _contents(log)))
    rows = _row_hashes(_places(first), *_contents(log), log.action, np.roll(log.reward, -1))
    return np.add.reduceat(rows * ~log.last, np.flatnonzero(first))


def _contents(log: Log) -> tuple[np.ndarray, ...]:
    """The frames, with categories by name, since a new one moves the others to new places."""
    names = [column.categories for column in log.spaces.columns if column.categories]
    if not names:
        return log.frames
    codes = [np.array([zlib.crc32(name.encode()) for name in each], np.uint32) for each in names]
    columns = [own[places] for own, places in zip(codes, log.frames[-1].T, strict=True)]
    return (*log.frames[:-1], np.stack(columns, 1))


def _row_hashes(places: np.ndarray, *columns: np.ndarray) -> np.ndarray:
    rows = places.astype(np.uint64)
    for column in columns:
        content = np.ascontiguousarray(column).reshape(len(rows), -1).view(np.uint8)
        factors = _mixed(np.arange(content.shape[1], dtype=np.uint64))
        rows, step = _mixed(rows), max(1, _BYTES_AT_ONCE // len(factors))
        for start in range(0, len(rows), step):
            rows[start : start + step] += content[start : start + step] @ factors
    return _mixed(rows)


def _draws(hashes: np.ndarray, salt: int, copies_alike: bool) -> np.ndarray:
    """A number from 0 to 1 for each piece, as if at random."""
    order = np.argsort(hashes, kind="stable")
    ordered, copy = hashes[order], np.zeros_like(hashes)
    if not copies_alike:
        copy[order] = _places(ordered != np.roll(ordered, 1))
    return _mixed(_mixed(hashes + np.uint64(salt)) + copy) / 2.0**64


def _mixed(numbers: np.ndarray) -> np.ndarray:
    """SplitMix64's step, which spreads each bit over all. hashlib would need a call a row."""
    numbers = numbers + np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        numbers = (numbers ^ (numbers >> shift)) * np.uint64(factor)
    return numbers ^ (numbers >> 31)
