"""`dqn report`: curves and statistics for a set of runs."""

import argparse
import sys
from pathlib import Path

from dqn.common.terminal import printable


def main(argv: list[str]) -> None:
    parser = argparse.ArgumentParser(
        prog="dqn report",
        description="Compare runs in one HTML page, with figures, CSV and Markdown beside it.",
    )
    parser.add_argument(
        "paths",
        nargs="+",
        type=Path,
        metavar="RUN_OR_FOLDER",
        help="a run folder, or a folder with runs at any depth below it",
    )
    parser.add_argument(
        "--out",
        type=Path,
        default=Path("report"),
        metavar="DIR",
        help="where to write (default: report)",
    )
    parser.add_argument(
        "--scalar",
        action="append",
        default=[],
        metavar="TAG",
        help="also draw this TensorBoard tag, such as learn/q; may be given several times",
    )
    parser.add_argument(
        "--format",
        choices=("png", "pdf", "svg"),
        default="png",
        help="write each figure in this format too, beside its PNG",
    )
    parser.add_argument(
        "--label",
        action="append",
        nargs=2,
        default=[],
        metavar=("AGENT", "TEXT"),
        help="call an agent TEXT; AGENT is its folder, or the label that the report gave it",
    )
    arguments = parser.parse_intermixed_args(argv)

    from dqn.report.grouping import group_runs
    from dqn.report.output import write_files
    from dqn.report.runs import load_runs
    from dqn.report.sections import compose

    tags = list(dict.fromkeys(arguments.scalar))
    runs, problems = load_runs(arguments.paths, tags)
    document = compose(group_runs(runs, arguments.label), problems, tags)
    write_files(arguments.out, document.files(arguments.format))
    for note in document.notes:
        print(printable(f"note: {note}"), file=sys.stderr)
    print(arguments.out / "index.html")
