import csv
import io
import random

import pytest

from dqn.report.document import ReportTable, to_csv


def cells(text, delimiter):
    table = to_csv(ReportTable("t.csv", ["name", "score", "note"], [[text, 1.5, text]]))
    return [cell for row in csv.reader(io.StringIO(table), delimiter=delimiter) for cell in row]


@pytest.mark.parametrize("delimiter", ",;\t")
def test_no_cell_is_a_formula_wherever_a_spreadsheet_splits_the_lines(delimiter):
    rng = random.Random(0)
    for text in ("x;=4+4;y", *("".join(rng.choices('x=+-@;,\t\n\r" ', k=5)) for _ in range(2000))):
        assert not any(cell.lstrip().startswith(tuple("=+-@")) for cell in cells(text, delimiter))


def test_text_that_is_no_formula_is_left_as_it_is():
    assert cells(text := 'lr=1e-3; "a", b-c', ",")[3:] == [text, "1.5", text]
