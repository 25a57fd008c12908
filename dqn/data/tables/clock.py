"""Reads the column that puts rows in order: numbers, dates or times."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dqn.data.tables import cells
from dqn.data.tables.blocks import Block
from dqn.data.tables.reader import TableReader

_DAYS = {
    "day_first": [f"%d {month} {year}" for month in ("%m", "%b") for year in ("%y", "%Y")],
    "month_first": [f"{month} %d {year}" for month in ("%m", "%b") for year in ("%y", "%Y")],
    "year_first": ["%y %m %d"],
}
_TIMES = ("", " %H:%M", " %H:%M:%S", " %I:%M %p", " %I:%M:%S %p")
_DATE = re.compile(r"\s*(\d\d?|[A-Za-z]{3,9})[-./ ]+(\d\d?|[A-Za-z]{3,9})[-./, ]+\d\d(\d\d)?\b")
_ISO = re.compile(r"\s*\d{4}[-/]\d\d")


class TimeColumn:
    """One column, block by block. Dates are read in each order that all of them so far allow."""

    def __init__(self, reader: TableReader, at: int) -> None:
        self._reader, self._at, self._dtype = reader, at, np.dtype(np.int64)
        dates = reader.layout.keys.dates
        self._readings = {order: bytearray() for order in ([dates] if dates else _DAYS)}
        self._values = bytearray()
        self._first: tuple[int, str] | None = None

    def add(self, block: Block) -> None:
        with self._reader.column(block, self._at) as column:
            text = column[0].as_py() if cells.is_text(column) else None
            self._first = self._first or (block.rows[0], text or "")
            if cells.is_text(column) and _DATE.match(self._first[1]):
                self._add_dates(column)
                return
            if cells.is_text(column) and _ISO.match(self._first[1]):
                column = _iso_times(column)
            if pa.types.is_temporal(column.type):
                cells.require(~cells.is_blank(column), column, "")
                whole = pa.int32() if column.type.bit_width == 32 else pa.int64()
                values = np.asarray(column.cast(whole).to_numpy(), np.int64)
            else:
                values = cells.as_numbers(column, self._reader.decimal)
                problem = "is neither a number nor a date, such as 2024-01-31 09:30 or 31.01.2024."
                cells.require(np.isfinite(values), column, problem)
            self._values += values.tobytes()
            self._dtype = values.dtype

    def _add_dates(self, column: pa.Array) -> None:
        encoded = column.fill_null("").dictionary_encode()
        text = pc.replace_substring_regex(encoded.dictionary, r"[-./,\s\p{Z}]+", " ")
        text = pc.utf8_trim_whitespace(text)
        times = {order: _parsed(text, order).take(encoded.indices) for order in self._readings}
        if all(each.null_count for each in times.values()):
            order = min(times, key=lambda order: times[order].null_count)
            problem = f"is not a date with the {order.replace('_', ' ')}, as the others are."
            cells.require(~cells.is_blank(times[order]), column, problem)
        for order, each in times.items():
            if each.null_count:
                del self._readings[order]
            else:
                self._readings[order] += each.cast(pa.int64()).to_numpy().tobytes()

    def finish(self) -> np.ndarray:
        """A number for each row, in the column's order and with its distances."""
        first, *others = self._readings.values()
        if any(other != first for other in others):
            assert self._first is not None
            row, cell = self._first
            # Slashes are most often American.
            orders = sorted(self._readings, key=lambda x: x != "month_first" or "/" not in cell)
            choices = " or ".join(f"data.dates={order}" for order in orders)
            problem = f"{cell!r} is ambiguous, and so are all dates below it. Set {choices}."
            raise self._reader.table.error(row, self._at, problem, {"dates": orders[0]})
        return np.frombuffer(first or self._values, self._dtype)


def _parsed(text: pa.Array, order: str) -> pa.Array:
    times = pa.nulls(len(text), pa.timestamp("s"))
    for form in (day + time for time in _TIMES for day in _DAYS[order]):
        if times.null_count:
            times = pc.coalesce(times, pc.strptime(text, form, "s", error_is_null=True))
    return times


def _iso_times(column: pa.Array) -> pa.Array:
    text = pc.utf8_trim_whitespace(column)
    text = pc.replace_substring_regex(text, r"^(\d{4})[-/](\d\d)$", r"\1-\2-01")
    text = pc.replace_substring_regex(text, r"^(\d{4})/(\d\d)/", r"\1-\2-")
    zoned = re.search(r":\d\d.*(Z|[-+]\d\d(:?\d\d)?)$", text[0].as_py() or "")
    try:
        return text.cast(pa.timestamp("ns", "UTC" if zoned else None))
    except pa.ArrowInvalid as error:
        wrong = re.search("'(.*?)' as a scalar|zone offset in '(.*?)'", str(error))
        value = (wrong[1] or wrong[2] or "") if wrong else text[0].as_py()
        good = np.asarray(pc.not_equal(text, value).fill_null(False))
        cells.require(good, text, "is not a time of the form 2024-01-31 09:30, as the others are.")
        raise cells.CellError(0, str(error)) from None


def evenly_spaced(times: np.ndarray) -> np.ndarray:
    """Numbers such as 202412 and 20241231 as months and days, so that no year's end is a gap."""
    whole = times.astype(np.int64)
    has_days = bool(whole.min() > 1e7)
    months, day = np.divmod(whole, 100) if has_days else (whole, 1)
    year, month = np.divmod(months, 100)
    are_dates = (abs(year - 2000) < 100) & (month >= 1) & (month <= 12) & (day <= 31)
    if not (are_dates & (whole == times)).all():
        return times
    months = (year - 1970) * 12 + month - 1
    return months.astype("M8[M]").astype("M8[D]").astype(np.int64) + day if has_days else months
