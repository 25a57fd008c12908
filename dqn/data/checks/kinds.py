"""Finds columns whose cells would become the wrong kind of feature."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dqn.data.names import tidy
from dqn.data.tables import cells
from dqn.envs.trials.rounding import lost_in_float32

SAMPLE = 2_000
_FEW_AMOUNTS = 12

_NUMERIC_DATE = re.compile(r"\d{1,4}[-/.]\d{1,2}[-/.]\d{1,4}\b.*|\d{1,2}:\d\d.*")
_WORD, _YEAR, _MONTH = r"[^\W\d_]{3,}\.?", r"(19|20)\d\d", r"(0[1-9]|1[0-2])"
_DAY = r"[0-3]?\d(st|nd|rd|th|\.)?"
_WRITTEN_DATE = re.compile(
    rf"({_WORD},? )?{_DAY}[-/ ]?{_WORD}[-/, ]*(\d\d|{_YEAR})\b.*"  # 01-Jan-24, in any language
    rf"|({_WORD},? )?{_WORD} {_DAY},? {_YEAR}\b.*"  # January 1, 2024
    rf"|{_YEAR}[-/ ]{_WORD}[-/ ]{_DAY}\b.*|{_WORD},? \d+[-/.]\d+[-/.]\d+\b.*"
    rf"|(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?[-/ ](\d\d|{_YEAR})"
    rf"|{_YEAR}[-/]{_MONTH}|{_MONTH}[-/]{_YEAR}|{_YEAR}[- ]?[QW]\d\d?|Q[1-4][-/ ]{_YEAR}"
    r"|\d{4}-\d\d-\d\dT.*|\d{8}T\d{4}.*",
    re.IGNORECASE,
)
_AMOUNT = re.compile(r"[-−+(]?(?P<before>\D*?)(?P<number>\d([\d.,'’ ]*\d)?)(?P<after>\D*?)\)?")


def distinct(column: pa.Array) -> list[str]:
    """The different texts in a column, without the blank ones."""
    values = column.unique().drop_null().to_pylist() if cells.is_text(column) else []
    return list(filter(None, map(tidy, values)))


def is_numeric_date(column: pa.Array) -> bool:
    """Whether a column has a type for times, or starts with a cell such as 2024-01-31 or 09:30."""
    first = str(column[0].as_py()).strip()
    return bool(pa.types.is_temporal(column.type) or _NUMERIC_DATE.fullmatch(first))


def are_written_dates(texts: list[str]) -> bool:
    """Whether all are dates in words, or months or quarters. One alone may be a coincidence."""
    return bool(texts) and all(map(_WRITTEN_DATE.fullmatch, texts))


def unit_of(texts: list[str]) -> str | None:
    """The unit, if all are amounts of one thing, such as `9.99 EUR`.

    A few whole amounts, such as 36 months and 60 months, do well as categories. So does a number
    that follows a word, as in `shop 12`.
    """
    found = [match for text in texts if (match := _AMOUNT.fullmatch(text))]
    units = {(match["before"].strip(" -−"), match["after"].strip()) for match in found}
    if len(found) < len(texts) or len(units) != 1:
        return None
    before, after = units.pop()
    fractions = any(re.search(r"\d[.,]\d", match["number"]) for match in found)
    if before:
        is_currency = re.fullmatch(r"[A-Z]{3}|[A-Za-z]{1,2}[$.]|kr|zł", before)
        return before if is_currency and fractions and not after else None
    many = len(texts) > _FEW_AMOUNTS and any(f" {after}" in text for text in texts)
    return after if after and (fractions or many or re.fullmatch("[A-Z]{3}", after)) else None


def padded_code(column: pa.Array) -> int | None:
    """The first cell such as the postcode 01067. Two digits may be an hour or a month."""
    if not cells.is_text(column):
        return None
    at = pc.index(pc.match_substring_regex(column, r"^\s*0\d\d+\s*$"), True).as_py()
    return at if at >= 0 else None


def rounded_together(numbers: np.ndarray) -> np.ndarray | None:
    """Two rows of `numbers` [rows, width] that a network cannot tell apart, if many are such."""
    head = numbers[:SAMPLE]
    large = np.abs(head).max(0) > 2**10
    # The first rows alone may be close together, as in a sorted column.
    if not large.any() or not lost_in_float32(head[:, large], share=0.25):
        return None
    lost = lost_in_float32(numbers[:, large], share=0.25)
    return None if lost is None else lost[1]
