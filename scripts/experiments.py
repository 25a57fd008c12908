"""Redraws the textbook claims of docs/results.md: runs their commands, renews plots and tables.

    python scripts/experiments.py [NAME...] [--runs DIR]

Run it from the repository's root. The prose is left alone, so read it again after a change.
"""

import argparse
import itertools
import re
import shlex
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter
from PIL import Image
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from dqn.config.composing.compose import compose
from dqn.report.curves import combine_runs, plot_curve
from dqn.report.statistics import iqm_estimate
from dqn.runs.folder import RunFolder
from dqn.sweeps import job
from dqn.sweeps.folders import job_folder

PAGE = Path("docs/results.md")
COLORS = ["#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00"]
# A block of commands, then the plot and the table that they give.
SECTION = re.compile(
    r"(?P<head>```\n(?P<commands>dqn train [^`]*)```\n\n"
    r"!\[[^\]]*\]\(images/(?P<name>\w+)\.png\)\n\n)(?:\|.*\n)*"
)


class Layout(NamedTuple):
    """One panel per tag, or per value of the swept key `split`."""

    tags: tuple[str, ...]
    split: str = ""


LAYOUTS = {
    "cliff": Layout(("train/return", "truth/regret")),
    "overestimation": Layout(("truth/overestimation",), "learner"),
    "replay": Layout(("truth/error_rms",), "learner"),
    "priorities": Layout(("truth/error_rms",)),
    "n_step": Layout(("truth/error_rms",), "target"),
    "dueling": Layout(("truth/error_rms",), "env.file"),
}
# The first episodes fall off the cliff so often that they would flatten the rest.
LIMITS = {"train/return": (-120, 0)}

Series = tuple[np.ndarray, np.ndarray]
Panels = dict[tuple[str, str], dict[str, list[Series]]]  # by title and tag, then by label


def jobs(commands: str) -> Iterator[tuple[list[str], list[str]]]:
    """The overrides of each run that `commands` start, and those that tell it from the others."""
    lines = commands.replace("\\\n", " ").splitlines()
    runs = [
        [f"{key}={value}" for (key, _), value in zip(pairs, values, strict=True)]
        for line in lines
        for pairs in [[word.split("=", 1) for word in shlex.split(line) if "=" in word]]
        for values in itertools.product(*(swept.split(",") for _, swept in pairs))
    ]
    for run in runs:
        yield run, [override for override in run if any(override not in other for other in runs)]


def train(overrides: list[str], root: Path) -> list[dict[str, Series]]:
    """Each seed's scalars. A run that is already under `root` is not trained again."""
    settings = compose(*overrides)
    folder = RunFolder(job_folder(root, "", settings))
    job.train(settings.changed(run_dir=str(folder.path)).model_dump())
    return [scalars(folder.member(seed).path) for seed in range(settings.seeds)]


def scalars(folder: Path) -> dict[str, Series]:
    events = EventAccumulator(str(folder), {"scalars": 0}).Reload()
    points = {tag: events.Scalars(tag) for tag in events.Tags()["scalars"]}
    return {
        tag: (np.array([point.step for point in row]), np.array([point.value for point in row]))
        for tag, row in points.items()
    }


def measure(commands: str, layout: Layout, root: Path) -> Panels:
    panels: Panels = {}
    for overrides, own in jobs(commands):
        seeds = train(overrides, root)
        title = next((word for word in own if word.startswith(f"{layout.split}=")), "")
        label = " ".join(word for word in own if word != title)
        for tag in layout.tags:
            panel = panels.setdefault((title.rpartition("/")[2], tag), {})
            panel[label] = [seed[tag] for seed in seeds]
    return panels


def draw(panels: Panels, file: Path) -> None:
    figure = Figure((max(6, 3.6 * len(panels)), 3.1), dpi=100, layout="constrained")
    one_tag = len({tag for _, tag in panels}) == 1
    row = figure.subplots(1, len(panels), sharey=one_tag, squeeze=False)[0]
    for axes, ((title, tag), curves) in zip(row, panels.items(), strict=True):
        for color, (label, runs) in zip(COLORS, curves.items(), strict=False):
            plot_curve(axes, combine_runs(runs), label, color=color)
        axes.set(title=title, xlabel="steps", ylabel=tag)
        if tag in LIMITS:
            axes.set_ylim(LIMITS[tag])
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        axes.grid(alpha=0.25)
    row[-1].legend(fontsize=8)
    figure.savefig(file)
    Image.open(file).convert("RGB").quantize(128).save(file, optimize=True)


def table(panels: Panels) -> str:
    """Each curve's last value."""
    labels = next(iter(panels.values()))
    rows = [["at the end", *(f"`{title or tag}`" for title, tag in panels)]]
    for label in labels:
        ends = [iqm_estimate([[y[-1] for _, y in panel[label]]]) for panel in panels.values()]
        rows.append([f"`{label}`", *("{:.3g} [{:.3g}, {:.3g}]".format(*end) for end in ends)])
    lines = [f"| {' | '.join(row)} |\n" for row in rows]
    return "".join([lines[0], "|---" * len(rows[0]) + "|\n", *lines[1:]])


def redraw(page: Path, name: str, root: Path) -> None:
    text = page.read_text(encoding="utf-8")
    (section,) = (found for found in SECTION.finditer(text) if found["name"] == name)
    panels = measure(section["commands"], LAYOUTS[name], root)
    draw(panels, page.parent / "images" / f"{name}.png")
    text = text[: section.end("head")] + table(panels) + text[section.end() :]
    page.write_text(text, encoding="utf-8")


def main() -> None:
    parser = argparse.ArgumentParser(description=f"Redraw {PAGE}.")
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"of {', '.join(LAYOUTS)}")
    parser.add_argument("--runs", type=Path, metavar="DIR", help="keep and reuse the runs here")
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - set(LAYOUTS):
        parser.error(f"there is no experiment {unknown.pop()!r}")
    if not PAGE.exists():
        parser.error("run this from the repository's root")
    with tempfile.TemporaryDirectory() as scratch:
        for name in arguments.names or LAYOUTS:
            redraw(PAGE, name, arguments.runs or Path(scratch))


if __name__ == "__main__":
    main()
