"""`dqn report`: curves and statistics for a set of runs."""

import argparse
import sys
from pathlib import Path

from dqn.common.terminal import printable


def main(argv: list[str]) -> None:
    parser = argparse.ArgumentParser(
        prog="dqn report",
        description="Compare runs in one HTML page, with PNG, CSV and Markdown beside it.",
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
    arguments = parser.parse_intermixed_args(argv)

    from dqn.report.grouping import group_runs
    from dqn.report.output import write_files
    from dqn.report.runs import load_runs
    from dqn.report.sections import compose

    runs, problems = load_runs(arguments.paths)
    document = compose(group_runs(runs), problems)
    write_files(arguments.out, document.files())
    for note in document.notes:
        print(printable(f"note: {note}"), file=sys.stderr)
    print(arguments.out / "index.html")
