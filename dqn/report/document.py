"""A report's content, and its rendering as HTML, Markdown and CSV.

All text is plain until it gets here, so this is the one place that escapes it.
"""

import base64
import csv
import io
import re
from collections.abc import Sequence
from dataclasses import dataclass

import jinja2
from matplotlib.figure import Figure

from dqn.common.terminal import printable
from dqn.report.figures import PAGE_WIDTH, rendered
from dqn.report.statistics import Interval

Cell = str | float | Interval | None

# A spreadsheet that splits lines at `;` or tabs ignores our quotes, so a cell starts there too.
_FORMULA = re.compile(r"(?:^|[;\t\n])(?=[\s\"]*[-=+@＝＋－＠])")


@dataclass(frozen=True)
class ReportTable:
    """A header ending in `*` marks a column of estimates, which takes three columns in a CSV."""

    file: str
    header: Sequence[str]
    rows: Sequence[Sequence[Cell]]
    folded: bool = False  # in the page, until the reader opens it

    @property
    def titles(self) -> list[str]:
        return [
            name.removesuffix("*").replace("_", " ").replace("iqm", "IQM") for name in self.header
        ]

    @property
    def numeric(self) -> list[bool]:
        return [
            not any(isinstance(row[column], str) for row in self.rows)
            for column in range(len(self.header))
        ]


@dataclass(frozen=True)
class Image:
    name: str  # of its files, without a suffix
    description: str
    figure: Figure


@dataclass(frozen=True)
class Section:
    title: str
    text: str
    images: Sequence[Image] = ()
    table: ReportTable | None = None


@dataclass(frozen=True)
class Document:
    summary: str
    notes: list[str]
    sections: list[Section]
    curves: ReportTable  # too long for the page

    def files(self, file_format: str = "png") -> dict[str, bytes]:
        """The page and the Markdown show PNGs, so those are there with any `file_format`."""
        images = {
            f"{image.name}.{suffix}": rendered(image.figure, suffix)
            for section in self.sections
            for image in section.images
            for suffix in dict.fromkeys(["png", file_format])
        }
        texts = {"index.html": to_html(self, images), "report.md": to_markdown(self)}
        texts = {name: printable(text) for name, text in texts.items()}
        tables = [*(section.table for section in self.sections if section.table), self.curves]
        texts |= {table.file: to_csv(table) for table in tables}
        return {name: text.encode() for name, text in texts.items()} | images


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"


def display(cell: Cell) -> str:
    if cell is None:
        return "–"
    if isinstance(cell, str):
        return cell
    if isinstance(cell, Interval):
        return f"{display(cell.value)} {interval(cell)}".strip()
    if isinstance(cell, int):
        return str(cell)
    size = abs(cell)
    if 0 < size < 0.01:
        return f"{cell:.2g}"
    return f"{cell:.{0 if size >= 1000 else 1 if size >= 10 else 2}f}"


def interval(estimate: Interval) -> str:
    return "" if estimate.low is None else f"[{display(estimate.low)}, {display(estimate.high)}]"


def to_html(document: Document, images: dict[str, bytes]) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("dqn.report", ""),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "display": display,
        "interval": interval,
        "base64": lambda data: base64.b64encode(data).decode(),
    }
    environment.tests["estimate"] = lambda cell: isinstance(cell, Interval)
    page = environment.get_template("page.html")
    return page.render(document=document, images=images, page_width=PAGE_WIDTH)


def markdown_text(text: str) -> str:
    """Character references, since dialects disagree on what a backslash escapes."""
    # An underscore within a word and a bracket that opens an interval mean nothing to Markdown.
    special = r"[\\`*<>&|$~@]|\[(?![-\d.e]+, [-\d.e]+\](?!\())|\b_|_\b|:(?=//)|(?<=www)\."
    one_line = " ".join(text.split())
    return re.sub(special, lambda match: f"&#{ord(match[0])};", one_line)


def to_markdown(document: Document) -> str:
    blocks = ["# dqn report", document.summary]
    if document.notes:
        blocks.append("\n".join(f"- Note: {markdown_text(note)}" for note in document.notes))
    for section in document.sections:
        blocks += [f"## {section.title}", markdown_text(section.text)]
        for image in section.images:
            description = markdown_text(image.description).replace("]", "&#93;")
            blocks.append(f"![{description}]({image.name}.png)")
        if table := section.table:
            rule = ["---:" if numeric else "---" for numeric in table.numeric]
            body = [[markdown_text(display(cell)) for cell in row] for row in table.rows]
            blocks.append(
                "\n".join(f"| {' | '.join(row)} |" for row in [table.titles, rule, *body])
            )
    return "\n\n".join(blocks) + "\n"


def _csv_cell(cell: str | float | None) -> str | float | None:
    """A spreadsheet would run text that starts like a formula; an apostrophe keeps it text."""
    return _FORMULA.sub(r"\g<0>'", printable(cell)) if isinstance(cell, str) else cell


def to_csv(table: ReportTable) -> str:
    buffer = io.StringIO()
    writer = csv.writer(buffer)
    writer.writerow(
        name.removesuffix("*") + suffix
        for name in table.header
        for suffix in (("", "_low", "_high") if name.endswith("*") else ("",))
    )
    for row in table.rows:
        cells: list[str | float | None] = []
        for name, cell in zip(table.header, row, strict=True):
            if isinstance(cell, Interval):
                cells += cell
            else:
                cells += [_csv_cell(cell)] * (3 if name.endswith("*") else 1)
        writer.writerow(cells)
    return buffer.getvalue()
