"""Puts a table's rows in episodes, and finds each row's place in a log."""

from dataclasses import dataclass

import numpy as np
import pyarrow.compute as pc

from dqn.common.errors import UserError
from dqn.data.names import typed
from dqn.data.problems import Mend
from dqn.data.tables.clock import evenly_spaced
from dqn.data.tables.reader import TableReader
from dqn.data.tables.survey import APART, CLOSING, ENDED, FINAL, NO_TWINS, TERMINATED, Survey

ORDER_HINT = "If a column gives the order of the rows, set data.columns.step to its name."
_BACKWARDS = "If the newest rows come first, reverse their order."
_USUAL_WAITS = 0.99  # The longest may be customers who left, and came back.


@dataclass
class Plan:
    """Where the N rows of a table go, in a log of E episodes.

    Attributes:
        place: The log's row for each of the table's, or −1 if it makes no transition, [N].
        lengths: Each episode's transitions, [E].
        terminated: Whether each episode reaches a real end, [E].
        notes: Sentences on what is not learnt from.
        whole: As for `Log`.
    """

    place: np.ndarray
    lengths: np.ndarray
    terminated: np.ndarray
    notes: list[str]
    whole: bool


class Order:
    """The rows by episode, and within an episode by step, or else as they come."""

    def __init__(self, reader: TableReader, found: Survey) -> None:
        self._reader, self._found, self._roles = reader, found, reader.layout.roles
        self._index: np.ndarray | None = None  # None, if the table's order is that already
        episode, step = found.episode, found.clocks.get(self._roles.get("step", -1))
        if step is not None and episode is None:
            raise UserError(
                f"data.columns.step puts each episode's rows in order, but {reader.table.name} has "
                "no column 'episode'. Name it with data.columns.episode."
            )
        if episode is not None:
            wrong = episode[1:] < episode[:-1]
            if step is not None:
                wrong |= (episode[1:] == episode[:-1]) & (step[1:] < step[:-1])
            if wrong.any():
                index = np.lexsort((episode,) if step is None else (step, episode))
                self._index = index.astype(_integers(len(index)))
                del index
        self._bits = self._sorted(found.bits)
        self._last = np.ones(len(self._bits), bool)
        if episode is not None:
            episode = self._sorted(episode)
            self._last[:-1] = episode[1:] != episode[:-1]
        else:
            ended, apart = self._bits[:-1] & ENDED != 0, self._bits[1:] & APART != 0
            self._last[:-1] = ended | apart & (self._bits[:-1] & NO_TWINS == 0)

    def _sorted(self, values: np.ndarray) -> np.ndarray:
        return values if self._index is None else values[self._index]

    def _original(self, at: int) -> int:
        return at if self._index is None else int(self._index[at])

    def _error(
        self, at: int, column: int | None, problem: str, mend: Mend | None = None
    ) -> UserError:
        return self._reader.table.error(self._found.row(self._original(at)), column, problem, mend)

    def _row(self, at: int) -> str:
        return self._reader.table.row(self._found.row(self._original(at)))

    def _episode(self, at: int) -> str:
        episode, ids = self._found.episode, self._found.ids
        if episode is None or ids is None:
            return "the episode"
        return f"episode {ids[int(episode[self._original(at)])].as_py()}"

    def _namesake(self, at: int) -> str:
        """A sentence on another episode whose name differs by a slip, if there is one."""
        episode, ids = self._found.episode, self._found.ids
        assert episode is not None and ids is not None
        gists = pc.utf8_trim(pc.utf8_lower(pc.utf8_normalize(ids, "NFKC")), ".,;: ")
        own = int(episode[self._original(at)])
        others = [each for each in ids.filter(pc.equal(gists, gists[own])) if each != ids[own]]
        return f" Is it episode {others[0].as_py()}, spelt otherwise?" if others else ""

    def check(self) -> None:
        """Refuse an order that contradicts itself."""
        names, goes_on = self._reader.table.names, ~self._last[:-1]
        for column, clock in self._found.clocks.items():
            clock = self._sorted(clock)
            if "step" in self._roles and (wrong := goes_on & (clock[1:] == clock[:-1])).any():
                at = int(wrong.argmax())
                problem = f"{self._episode(at)} has the same value in {self._row(at)}"
                raise self._error(at + 1, column, f"{problem}, so their order is ambiguous.")
            if (wrong := goes_on & (clock[1:] < clock[:-1])).any():
                at = int(wrong.argmax())
                raise self._error(
                    at + 1,
                    column,
                    f"it is less than in {self._row(at)}, so the order is ambiguous. To put the "
                    f"rows in its order, set data.columns.step={typed(names[column])}. If the "
                    "table's order is right, set data.columns.step=false.",
                    {"columns.step": names[column]} if "episode" in self._roles else None,
                )
        if (wrong := goes_on & (self._bits[:-1] & ENDED != 0)).any():
            at, column = int(wrong.argmax()), self._roles["episode"]
            hint = "" if "step" in self._roles else f" {_BACKWARDS} {ORDER_HINT}"
            ignoring = self._reader.layout.keys.adding("ignore", names[column])
            raise self._error(
                at + 1,
                column,
                f"{self._episode(at)} has already ended in {self._row(at)}, so the order is "
                f"ambiguous.{hint} If names are used again for later episodes, whose rows are "
                f"together and in order, set {ignoring}.",
            )
        twins = self._reader.layout.twins
        if twins and (wrong := goes_on & (self._bits[:-1] & NO_TWINS != 0)).any():
            raise self._error(int(wrong.argmax()), twins[0], "the cell is empty.")
        if (wrong := goes_on & (self._bits[:-1] & CLOSING != 0)).any():
            problem = "the cell is empty. Only an episode's last row may have no action."
            raise self._error(int(wrong.argmax()), self._roles["action"], problem)
        is_linked = not twins and goes_on.any() and "step" not in self._reader.layout.keys.columns
        for role, at in self._roles.items():
            if is_linked and at in self._reader.table.partitions and role != "episode":
                raise UserError(
                    f"{self._reader.table.name} has a folder for each value of {names[at]!r}, so "
                    f"the order of its rows is lost. {ORDER_HINT}"
                )

    def _have_left(self, ends: np.ndarray) -> np.ndarray:
        """Whether each episode would have had another row by the log's end, had it gone on."""
        goes_on = ~self._last[:-1]
        if "step" in self._roles:
            times = evenly_spaced(self._sorted(self._found.clocks[self._roles["step"]]))
        elif self._index is not None and np.median(np.diff(self._index)[goes_on]) > 1:
            times = self._index  # The episodes' rows are mixed, so they are in the order of time.
        else:
            raise UserError(
                "data.unfinished=infer must know when each episode stops, and "
                f"{self._reader.table.name} does not show it. Name its columns of episodes and of "
                "dates with data.columns.episode and data.columns.step."
            )
        wait = np.quantile(np.diff(times)[goes_on], _USUAL_WAITS, method="higher")
        return np.asarray(times.max() - times[ends] >= wait)

    def plan(self) -> Plan:
        ends = np.flatnonzero(self._last).astype(_integers(2 * len(self._last)))
        bits, notes, rule = self._bits[ends], [], self._reader.layout.keys.unfinished
        # In a table that runs backwards, each episode's end is its first row.
        backwards = self._bits[0] & ENDED != 0 and self._found.episode is None
        unfinished = bits & ENDED == 0
        whole = self._found.episode is not None or not unfinished[:-1].any()
        if not whole:
            notes.append(
                f"in {unfinished[:-1].sum():,} places, first after "
                f"{self._row(ends[unfinished.argmax()])}, the next_ columns do not lead to the row "
                "below. Each transition is learnt from, but where episodes start is not known"
            )
        elif unfinished.any() and rule == "infer" and not self._last.all():
            left = unfinished & self._have_left(ends)
            bits[left] |= TERMINATED
            notes.append(
                f"{left.sum():,} episodes stop well before the log does, and count as terminated; "
                f"{(unfinished & ~left).sum():,} reach its end, and count as truncated"
            )
        elif unfinished.any() and (rule != "refuse" or "terminated" not in self._roles):
            notes.append(f"{unfinished.sum():,} episodes have no end, and count as truncated")
            if backwards:
                notes.append("the first row is an end and the last is not: is the order reversed?")
        elif unfinished.any():
            at, others = ends[unfinished.argmax()], unfinished.sum() - 1
            order = self._namesake(at) if self._found.episode is not None else f" {_BACKWARDS}"
            if backwards:
                order = f" The table's first row is an end, so it may run backwards.{order}"
            raise self._error(
                at,
                self._roles["terminated"],
                f"{self._episode(at)} has no end: its last row is neither terminated nor "
                f"truncated{f', and nor are those of {others:,} more' * bool(others)}.{order} If "
                "the order is right, and the log stops while episodes go on, set "
                "data.unfinished=truncate. If those that stop well before the log does have "
                "ended, set data.unfinished=infer.",
                {"unfinished": "truncate"},
            )
        # After a real end nothing is needed. After a cut, a row with no twins leads nowhere, so
        # it is itself the last observation.
        terminated = bits & TERMINATED != 0
        closing = bits & CLOSING != 0
        cut = closing | ~terminated & (bits & NO_TWINS != 0)
        sizes = np.diff(ends, prepend=ends.dtype.type(-1))
        kept = sizes > cut
        if not kept.any():
            raise UserError(
                f"{self._reader.table.name} holds no transition: each episode is one row that is "
                "truncated, and has no next observation."
            )
        if lost := (cut & ~closing).sum():
            alone = f" ({(~kept).sum():,} have no other row, and are left out)" * (not kept.all())
            notes.append(
                f"in {lost:,} of the episodes, the last row is truncated and has no next "
                f"observation, so its action and reward are not learnt from{alone}"
            )
        place = np.ones(len(self._last), ends.dtype)
        place[0] = 0
        place[ends[:-1] + 1] += ~cut[:-1]
        place[ends[:-1] + 1] -= ~kept[:-1]
        np.cumsum(place, dtype=place.dtype, out=place)
        place[ends[~kept]] = -1
        self._found.bits[ends if self._index is None else self._index[ends]] |= FINAL
        if self._index is not None:
            place[self._index] = place.copy()
        return Plan(place, (sizes - cut)[kept], terminated[kept], notes, whole)


def _integers(most: int) -> type[np.integer]:
    return np.int32 if most < 2**31 else np.int64
