"""Reads a column's cells as numbers, flags or categories, however they are typed or spelt."""

import contextlib

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dqn.data.names import BLANK, FALSE, MISSING, NO, TRUE, YES, category
from dqn.data.problems import Mend

_NUMBER = r"^[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?$"
_SPACE = r"[\s\p{Z}]"


class CellError(Exception):
    """What is wrong with the cell at `index` of a block's column."""

    def __init__(self, index: int, problem: str, mend: Mend | None = None) -> None:
        self.index, self.problem, self.mend = index, problem, mend


def require(good: np.ndarray, cells: pa.Array, problem: str) -> None:
    """Raise for the first cell that is not `good`. `problem` follows the cell's content."""
    if not good.all():
        at = int(good.argmin())
        if is_blank(cells.slice(at, 1))[0]:
            raise CellError(at, "the cell is empty.")
        raise CellError(at, f"{str(cells[at].as_py())[:80]!r} {problem}")


def is_text(cells: pa.Array) -> bool:
    return bool(pa.types.is_string(cells.type))


def is_list(cells: pa.Array) -> bool:
    return isinstance(cells, pa.ListArray | pa.LargeListArray | pa.FixedSizeListArray)


def unwrapped(cells: pa.Array) -> pa.Array:
    """A column of lists of one value each, as an array [N, 1] gives, as those values."""
    is_single = is_list(cells) and (_array(pc.list_value_length(cells), 0) == 1).all()
    return cells.flatten() if is_single else cells


def is_blank(cells: pa.Array) -> np.ndarray:
    if is_text(cells):
        return _array(pc.equal(pc.binary_length(pc.utf8_trim_whitespace(cells)), 0), True)
    return _array(pc.is_null(cells, nan_is_null=True), True)


def is_absent(cells: pa.Array) -> np.ndarray:
    """Blank, or what programs write for a blank."""
    if not is_text(cells):
        return is_blank(cells)
    words = pc.ascii_lower(pc.utf8_trim_whitespace(cells)).fill_null("")
    return _array(pc.is_in(words, pa.array(["", "na", *MISSING])), True)


def as_numbers(cells: pa.Array, decimal: str) -> np.ndarray:
    """The cells as float64, with NaN for those that are no number."""
    if not is_text(cells):
        kind = cells.type
        tests = (
            pa.types.is_integer,
            pa.types.is_floating,
            pa.types.is_boolean,
            pa.types.is_decimal,
        )
        if not any(test(kind) for test in tests):
            return np.full(len(cells), np.nan)
        return _array(cells.cast(pa.float64(), safe=False), np.nan)
    with contextlib.suppress(pa.ArrowInvalid):
        if decimal == ".":
            return _cast(cells)
        if not pc.any(pc.match_substring(cells, ".")).as_py():
            return _cast(pc.replace_substring(cells, ",", "."))
    encoded = cells.fill_null("").dictionary_encode()  # The slow way takes each spelling once.
    text = _bare(encoded.dictionary)
    group = "," if decimal == "." else "."
    grouped = pc.match_substring_regex(text, _grouped(group, decimal))
    text = pc.if_else(grouped, pc.replace_substring_regex(text, f"[{group}'’]|{_SPACE}", ""), text)
    text = pc.replace_substring(pc.replace_substring(text, group, "?"), decimal, ".")
    text = pc.replace_substring_regex(text, f"{_SPACE}?%$", "e-2")
    numbers = _array(
        pc.if_else(pc.match_substring_regex(text, _NUMBER), text, None).cast(pa.float64()), np.nan
    )
    numbers = _with_words(numbers, encoded.dictionary, TRUE, FALSE)
    return numbers[encoded.indices.to_numpy()]


def _cast(text: pa.Array) -> np.ndarray:
    text.slice(0, 64).cast(pa.float64())  # A cast that fails takes long, so try a few first.
    return _array(text.cast(pa.float64()), np.nan)


def _bare(text: pa.Array) -> pa.Array:
    """Numbers without currency signs, and with the minus in front."""
    text = pc.utf8_normalize(text, "NFKC")
    text = pc.replace_substring_regex(text, rf"{_SPACE}*\p{{Sc}}{_SPACE}*", "")
    text = pc.replace_substring(pc.utf8_trim_whitespace(text), "−", "-")
    return pc.replace_substring_regex(text, r"^\(([^-+]*)\)$|^([^-+]+)-$", r"-\1\2")


def currencies(cells: pa.Array) -> list[str]:
    """The different currency signs in a column."""
    if not is_text(cells):
        return []
    text = np.frombuffer(cells.buffers()[2] or b"", np.uint8)
    if text.max(initial=0) < 128 and ord("$") not in text:  # Most columns are spared the search.
        return []
    signs = pc.extract_regex(cells.unique(), r"(?P<sign>\p{Sc})").drop_null().field("sign")
    return list(signs.unique().to_pylist())


def _grouped(group: str, decimal: str) -> str:
    """A number whose digits are in groups of three, or as they are grouped in India."""
    mark = f"([{group}'’]|{_SPACE})"
    whole = rf"([1-9]\d{{0,2}}|[1-9]\d?({mark}\d\d)+)({mark}\d{{3}})+"
    return rf"^[-+]?{whole}([{decimal}]\d*)?{_SPACE}?%?$"


def _with_words(
    numbers: np.ndarray, text: pa.Array, ones: list[str], zeros: list[str]
) -> np.ndarray:
    lower = pc.utf8_lower(pc.utf8_trim_whitespace(text))
    numbers = np.where(_array(pc.is_in(lower, pa.array(ones)), False), 1.0, numbers)
    return np.where(_array(pc.is_in(lower, pa.array(zeros)), False), 0.0, numbers)


def decimal_marks(cells: pa.Array) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Which cells are numbers only with a decimal point, only with a comma, or differ by it."""
    point, comma = as_numbers(cells, "."), as_numbers(cells, ",")
    is_point, is_comma = np.isfinite(point), np.isfinite(comma)
    return is_point & ~is_comma, is_comma & ~is_point, is_point & is_comma & (point != comma)


def as_flags(cells: pa.Array, decimal: str) -> np.ndarray:
    places = None
    values = cells
    if is_text(cells):
        encoded = cells.fill_null("").dictionary_encode()
        values, places = encoded.dictionary, encoded.indices.to_numpy()
    numbers = as_numbers(values, decimal)
    if places is not None:
        numbers = _with_words(numbers, values, YES, NO)[places]
    require((numbers == 0) | (numbers == 1), cells, "is not true or false, nor 1 or 0.")
    return numbers == 1


def as_lists(cells: pa.Array, width: int) -> np.ndarray:
    """Cells that each hold `width` numbers, as [rows, width]."""
    require(~is_blank(cells) & is_list(cells), cells, "is no list of numbers.")
    flat, sizes = cells, np.arange(len(cells) + 1)
    while is_list(flat):
        lengths = _array(pc.list_value_length(flat), 0)
        flat, sizes = flat.flatten(), np.append(0, np.cumsum(lengths))[sizes]
    require(
        np.diff(sizes) == width, cells, f"does not hold {width} numbers, as the first row does."
    )
    return as_numbers(flat, ".").reshape(len(cells), width)


def width_of(cells: pa.Array) -> int:
    """How many numbers the first cell of a column of lists holds."""
    flat = cells.slice(0, 1)
    while is_list(flat):
        flat = flat.flatten()
    return len(flat)


def as_categories(cells: pa.Array, blanks: bool = True) -> tuple[list[str], np.ndarray]:
    """The different values, and where among them each cell's is. `blanks` allows empty cells."""
    blank = is_blank(cells)
    require((blanks | ~blank) & (not pa.types.is_nested(cells.type)), cells, "is no category.")
    cells = pc.if_else(blank, None, cells) if blank.any() else cells
    encoded = cells.dictionary_encode(null_encoding="encode")
    names = [
        BLANK if value is None else category(value) for value in encoded.dictionary.to_pylist()
    ]
    return names, encoded.indices.to_numpy()


def _array(values: pa.Array, blank: float) -> np.ndarray:
    filled = values.fill_null(blank) if values.null_count else values
    return np.asarray(filled.to_numpy(zero_copy_only=False))
