"""The first pass over a table: which episode each row belongs to, and how it ends."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dqn.data.log import require_room
from dqn.data.tables import cells
from dqn.data.tables.blocks import Block
from dqn.data.tables.clock import TimeColumn
from dqn.data.tables.reader import TableReader, rows_of

# What is known of a row, as the bits of one byte.
TERMINATED, TRUNCATED, NO_TWINS, APART, FINAL, CLOSING = 1, 2, 4, 8, 16, 32
ENDED = TERMINATED | TRUNCATED
CHUNK = 1 << 18
_MERGE_EVERY = 1 << 20


@dataclass
class Survey:
    """What the N rows that are not empty are, in the table's order.

    Attributes:
        bits: `TERMINATED`, `TRUNCATED`, `NO_TWINS` if the row's twins are empty or absent, and
            `APART` if there is no episode column and the row above has other twins, uint8 [N].
            `CLOSING` if it has no action and no reward. `FINAL` is set later, on last rows.
        episode: The place of each row's episode in `ids`, int32 [N], if there is such a column.
        ids: The episodes' names, in ascending order.
        clocks: By column, the `step` column or those that look like one, as numbers [N].
        jumps: Each index at which the rows' numbers skip, and the number there, [2, jumps].
    """

    bits: np.ndarray
    episode: np.ndarray | None
    ids: pa.Array | None
    clocks: dict[int, np.ndarray]
    jumps: np.ndarray

    def row(self, index: int) -> int:
        """The number by which a person finds a row."""
        at = np.searchsorted(self.jumps[0], index, "right") - 1
        return int(self.jumps[1, at] + index - self.jumps[0, at])


def survey(reader: TableReader, bytes_per_row: int) -> Survey:
    layout, roles = reader.layout, reader.layout.roles
    # Growing in place, a bytearray is never in memory twice, as a list of arrays would be.
    bits, ids, jumps, count = bytearray(), _Ids(not layout.keys.format_2), [], 0
    places = [roles["step"]] if "step" in roles else layout.clocks
    clocks = {at: TimeColumn(reader, at) for at in places if at not in reader.text}
    above: list[np.ndarray] = []
    for block in reader.blocks():
        for at in layout.nameless:
            with reader.column(block, at) as column:
                cells.require(cells.is_blank(column), column, "is in a column that has no name.")
        found = endings(reader, block)
        no_twins = np.ones(len(found), bool)
        for at in layout.twins:
            if no_twins.any():
                no_twins &= cells.is_absent(block.columns[at])
        found[no_twins] |= NO_TWINS
        found[no_twins & reader.closing(block)] |= CLOSING
        if "episode" in roles:
            with reader.column(block, roles["episode"]) as column:
                ids.add(column)
        elif layout.twins:
            found[_apart(reader, block, no_twins, above)] |= APART
        for at, clock in list(clocks.items()):
            if "step" not in roles and cells.is_absent(block.columns[at]).any():
                del clocks[at]  # It is a feature, which may be missing.
            else:
                clock.add(block)
        bits += found.tobytes()
        skips = np.flatnonzero(np.diff(block.rows, prepend=-2) != 1)
        jumps.append(np.stack([count + skips, block.rows[skips]]))
        if (count := count + len(found)) > reader.table.size:  # A compressed file hides its size.
            require_room(reader.table.name, count, bytes_per_row)
    episode, names = ids.finish() if "episode" in roles else (None, None)
    return Survey(
        np.frombuffer(bits, np.uint8),
        episode,
        names,
        {at: clock.finish() for at, clock in clocks.items()},
        np.concatenate(jumps, 1),
    )


def endings(reader: TableReader, block: Block) -> np.ndarray:
    """`TERMINATED` and `TRUNCATED` for each of a block's rows, uint8 [rows]."""
    found = np.zeros(len(block.rows), np.uint8)
    for role, bit in (("terminated", TERMINATED), ("truncated", TRUNCATED)):
        if role in reader.layout.roles:
            found[reader.flags(block, reader.layout.roles[role])] |= bit
    return found


def same(one: np.ndarray, other: np.ndarray) -> np.ndarray:
    """Whether values are equal, but for the last digit of a 32-bit float."""
    if one.dtype.kind != "f":
        return np.asarray(one == other)
    return np.asarray(
        (np.abs(one - other) <= 2.5e-7 * np.abs(one)) | np.isnan(one) & np.isnan(other)
    )


def _apart(
    reader: TableReader, block: Block, no_twins: np.ndarray, above: list[np.ndarray]
) -> np.ndarray:
    """Which rows differ from the twins of the row above. `above` carries those between blocks."""
    apart, twinned = np.zeros(len(block.rows), bool), rows_of(block, ~no_twins)
    masks = {pair.now for pair in reader.layout.masks.values()}

    def values(part: Block, at: int, feature: int) -> np.ndarray:
        if feature in masks:
            return reader.flags(part, at)[:, None]
        if feature not in reader.text:
            return reader.numbers(part, at, feature, blanks=True)
        with reader.column(part, at) as column:
            names, places = cells.as_categories(column)
        return np.array(names, object)[places, None]

    for index, (at, twin) in enumerate(reader.layout.pairs):
        assert twin is not None
        now = values(block, at, at)
        later = now.copy()
        later[~no_twins] = values(twinned, twin, at)
        if len(above) == index:
            above.append(now[:1])
        apart |= ~same(now, np.concatenate([above[index], later[:-1]])).all(1)
        above[index] = later[-1:]
    return apart


class _Ids:
    """Numbers the episodes' names without a Python object for each, as there may be millions."""

    def __init__(self, normalize: bool) -> None:
        self._normalize = normalize
        self._known, self._places = pa.array([], pa.large_string()), bytearray()
        self._waiting: list[pa.DictionaryArray] = []

    def add(self, column: pa.Array) -> None:
        simple = not pa.types.is_nested(column.type)
        cells.require(~cells.is_blank(column) & simple, column, "cannot name an episode.")
        encoded = column.dictionary_encode()
        values = encoded.dictionary
        if isinstance(values, pa.BinaryArray | pa.FixedSizeBinaryArray):
            values = pa.array([value.hex() for value in values.to_pylist()])
        names = pc.utf8_trim_whitespace(values.cast(pa.large_string()))
        if self._normalize and not pc.all(pc.string_is_ascii(names)).as_py():
            names = pc.utf8_normalize(names, "NFC")  # An é can be one character or two.
        self._waiting.append(pa.DictionaryArray.from_arrays(encoded.indices, names))
        if sum(map(len, self._waiting)) > max(_MERGE_EVERY, len(self._known)):
            self._merge()

    def _merge(self) -> None:
        """By sorting, since Arrow's hash table would take many times the room of the names."""
        names = pa.concat_arrays([self._known, *(each.dictionary for each in self._waiting)])
        waiting = [(each.indices.to_numpy(), len(each.dictionary)) for each in self._waiting]
        start, self._known, self._waiting = len(self._known), None, []
        _release()
        ranks = pc.rank(names, tiebreaker="dense").to_numpy().astype(np.int32) - 1
        _release()
        renumber(np.frombuffer(self._places, np.int32), ranks)
        for places, count in waiting:
            self._places += ranks[start + places].tobytes()
            start += count
        where = np.empty(ranks.max() + 1, np.int32)
        where[ranks] = np.arange(len(ranks), dtype=np.int32)
        self._known = names.take(where)

    def finish(self) -> tuple[np.ndarray, pa.Array]:
        """Sorted, so that the order of the rows does not matter. Shorter first puts 9 before 10."""
        self._merge()
        _release()
        order = np.argsort(pc.binary_length(self._known).to_numpy(), kind="stable").astype(np.int32)
        ranks = np.empty(len(order), np.int32)
        ranks[order] = np.arange(len(order), dtype=np.int32)
        renumber(places := np.frombuffer(self._places, np.int32), ranks)
        return places, self._known.take(order)


def renumber(values: np.ndarray, numbers: np.ndarray) -> None:
    """`values[:] = numbers[values]`, without a copy of the whole."""
    for start in range(0, len(values), CHUNK):
        values[start : start + CHUNK] = numbers[values[start : start + CHUNK]]


def _release() -> None:
    pa.default_memory_pool().release_unused()
