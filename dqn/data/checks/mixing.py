"""Finds a column that names the episodes, in a table that is read as if it had none.

Each row is then taken to lead to the row below. If the rows of several customers are mixed, that
joins one customer's step to another's. Such a column is known by its values, whatever its name.
"""

import itertools
import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dqn.data.checks.relations import EVIDENCE
from dqn.data.names import plain, typed
from dqn.data.problems import TableProblem
from dqn.data.tables import cells
from dqn.data.tables.blocks import Block
from dqn.data.tables.reader import TableReader, rows_of
from dqn.data.tables.survey import endings

_ROWS, _CELLS = 50_000, 1_000_000
_MANY_IDS, _FOLLOWED_IDS, _COMPANIONS = 50, 1_000, 32
_WHO = re.compile(r"(customer|client|user|account|patient|player|session)_?(id|no|nr|number)?")


class _TableRows(NamedTuple):
    """N rows of a table."""

    columns: dict[int, np.ndarray]  # numbers, or a number for each text, [N]
    keys: dict[int, np.ndarray]  # of the columns that may hold ids, a number for each value, [N]
    texts: set[int]  # the keys that are no numbers
    ended: np.ndarray
    place: np.ndarray  # in the table, not counting empty rows
    whole: bool  # whether no more were to be had


def refuse_mixed_episodes(reader: TableReader) -> None:
    """Refuse a column that groups the rows into other episodes than they would be read as."""
    layout, table = reader.layout, reader.table
    if layout.twins or layout.keys.format_2 or "episode" in (*layout.roles, *layout.keys.columns):
        return
    # Columns that are left out count too, since to leave an id out mends nothing.
    places = [at for at in range(len(table.names)) if at not in layout.roles.values()]
    most = max(1_000, min(_ROWS, _CELLS // len(table.names)))
    head = _gather(reader, places, _placed(reader), most)
    # The first rows of a large table may hold too little of any one episode.
    unsettled = [
        at
        for at, key in head.keys.items()
        if not head.whole and key.max() >= most // 10 and not _are_used_again(key, head.ended)
    ]
    followed = _following(reader, unsettled[:_COMPANIONS], most)
    samples = itertools.chain(
        ((at, head) for at in head.keys),
        ((at, _gather(reader, places, blocks, most)) for at, blocks in followed.items()),
    )
    has_ends = bool({"terminated", "truncated"} & layout.roles.keys())
    is_silent = not has_ends and "terminated" not in layout.keys.columns
    for at, rows in samples:
        if at not in rows.keys:
            continue
        grouping, name = _Grouping(rows, at), table.names[at]
        is_named = is_silent and _WHO.fullmatch(plain(name)) and grouping.recurs()
        if is_named or grouping.fits_the_ends() or grouping.carries_a_feature():
            advice, mend = f"set data.columns.episode={typed(name)}", {"columns.episode": name}
        elif grouping.restarts_a_feature():
            advice = "add a column 'episode' that has another name for each of their episodes"
            mend = {}
        else:
            continue
        one_step = not has_ends and layout.keys.unfinished == "refuse"
        reading = "be a whole episode" if one_step else "lead to the row below"
        raise TableProblem(
            f"{table.name} has no column 'episode', so each row would {reading}. But {name!r} "
            f"seems to say whose step a row is. If it does, {advice}. If each row should "
            f"{reading}, set data.columns.episode=false.",
            mend,
        )


class _Grouping:
    """The steps that there would be if each row led to the next one with the same key."""

    def __init__(self, rows: _TableRows, at: int) -> None:
        key, ended = rows.keys[at], rows.ended
        self._others = [values for other, values in rows.columns.items() if other != at]
        self._others = self._others[:_COMPANIONS]
        one, following = _links(key)
        self._steps = one[~ended[one]], following[~ended[one]]
        self._restarts = one[ended[one]], following[ended[one]]
        self._sizes, self._ends = np.bincount(key), int(ended.sum())
        self._led_to_ends = int(ended[self._steps[1]].sum())
        above = np.flatnonzero(~ended[:-1])
        self._neighbours = above, above + 1
        self._apart = bool((np.diff(rows.place[np.stack(self._steps)], axis=0) > 1).any())
        self._switches = int((key[above] != key[above + 1]).sum())
        self._take_turns = 3 * self._switches >= 2 * len(above)
        self._is_finished = bool(ended[-1]) and rows.whole
        # Where each key's rows are together: a level goes up and down, and days are equally long.
        changes, inner = np.diff(rows.columns[at]), self._sizes[1:-1]
        is_sorted = (changes >= 0).all() or (changes <= 0).all()
        self._is_like_ids = at in rows.texts or bool(is_sorted and len(set(inner)) > 1)
        # An id links most rows, and the table's order makes some other link.
        self._possible = 3 * len(self._steps[0]) >= len(above) and self._switches > 0

    def recurs(self) -> bool:
        """Whether a third of the rows have a later one with their key."""
        return self._possible

    def fits_the_ends(self) -> bool:
        """Whether episodes end just where a key occurs for the last time."""
        if not self._possible or len(self._restarts[0]) or 3 * self._led_to_ends < self._ends:
            return False
        groups = len(self._sizes)
        if self._ends == groups:  # A few ends can fit by chance, so their rows must take turns.
            return self._led_to_ends >= (2 if self._take_turns else EVIDENCE - 1)
        telling = self._apart or (self._is_like_ids and 4 * self._ends >= groups)
        return self._led_to_ends >= EVIDENCE and telling

    def carries_a_feature(self) -> bool:
        """With few ends to go by: whether many keys each keep an age, or each pass through time."""
        if not self._possible or len(self._restarts[0]) or len(self._sizes) < _MANY_IDS:
            return False
        if self._is_finished or not (self._apart or self._is_like_ids):
            return False
        for values in self._others:
            within, below = _changes(values, self._steps), _changes(values, self._neighbours)
            is_clock = (within > 0).all() and (below >= 0).all() and not below.all()
            if is_clock or (not within.any() and 3 * np.count_nonzero(below) >= self._switches):
                return True
        return False

    def restarts_a_feature(self) -> bool:
        """With several episodes for each key: whether a feature runs smoothly up to their ends."""
        enough = min(len(self._restarts[0]), self._led_to_ends) >= 4 * EVIDENCE
        if not (
            self._possible
            and enough
            and self._take_turns
            and 10 * self._led_to_ends >= 8 * self._ends
        ):
            return False
        for values in self._others:
            within, below = _changes(values, self._steps), _changes(values, self._neighbours)
            usual, restart = np.median(within), _changes(values, self._restarts)
            rough = min(np.abs(below - np.median(below)).mean(), np.abs(restart - usual).mean())
            if 3 * np.abs(within - usual).mean() < rough and np.mean(within != 0) > 0.9:
                return True
        return False


def _links(key: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The rows whose key occurs again, and where it next does."""
    order = np.argsort(key, kind="stable")
    again = np.diff(key[order]) == 0
    return order[:-1][again], order[1:][again]


def _are_used_again(key: np.ndarray, ended: np.ndarray) -> bool:
    return bool(ended[_links(key)[0]].any())


def _changes(values: np.ndarray, links: tuple[np.ndarray, np.ndarray]) -> np.ndarray:
    return np.asarray(values[links[1]] - values[links[0]])


def _placed(reader: TableReader) -> Iterator[Block]:
    """The blocks, with rows that are numbered without gaps."""
    count = 0
    for block in reader.blocks():
        yield Block(block.columns, np.arange(count, count := count + len(block.rows)))


def _following(reader: TableReader, places: list[int], most: int) -> dict[int, list[Block]]:
    """For each of these columns, all rows that hold its first few keys, up to about `most`."""
    keys, found = dict[int, pa.Array](), {at: list[Block]() for at in places}
    for block in _placed(reader) if places else ():
        for at, blocks in found.items():
            column = block.columns[at]
            if at not in keys:
                keys[at] = column.unique()[:_FOLLOWED_IDS]
            if column.type == keys[at].type and sum(len(each.rows) for each in blocks) < most:
                blocks.append(rows_of(block, np.asarray(pc.is_in(column, keys[at]))))
    return found


def _gather(
    reader: TableReader, places: list[int], blocks: Iterable[Block], most: int
) -> _TableRows:
    """The first `most` rows. A cell that cannot be read is left for the reading itself to name."""
    some, count = [], 0
    for block in (each for each in blocks if len(each.rows)):
        some.append(block)
        if (count := count + len(block.rows)) >= most:
            break
    columns, keys, texts = {}, {}, set()
    for at in places:
        parts = [block.columns[at] for block in some]
        if any(part.type != parts[0].type or pa.types.is_nested(part.type) for part in parts):
            continue
        column = pa.concat_arrays(parts)[:most]
        numbers = cells.as_numbers(column, reader.decimal)
        if (is_numeric := np.isfinite(numbers).all()) and (numbers % 1).any():
            columns[at] = numbers
        elif not cells.is_blank(column).any():
            column = pc.utf8_trim_whitespace(column) if cells.is_text(column) else column
            keys[at] = column.dictionary_encode().indices.to_numpy()
            columns[at] = numbers if is_numeric else keys[at].astype(float)
            texts |= set() if is_numeric else {at}
    ended = np.concatenate([endings(reader, block) for block in some])[:most] != 0
    place = np.concatenate([block.rows for block in some])[:most]
    return _TableRows(columns, keys, texts, ended, place, whole=count < most)
