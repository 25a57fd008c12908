"""The report's figures, at the size of print. No pyplot, so no window and no global state."""

import io
import math
import textwrap
from typing import Any, NamedTuple

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter, MaxNLocator

from dqn.report.comparison import KINDS, Improvement, Suite
from dqn.report.curves import Curve, curve_of, literal, plot_curve
from dqn.report.grouping import Contender
from dqn.report.runs import Measure
from dqn.report.tasks import Task

PAGE_WIDTH, COLUMN_WIDTH = 6.75, 3.25  # in inches, of a paper with two columns
# Beyond this many agents the cells of the matrix are too small to hold numbers.
MAX_ANNOTATED = 8
_COLORS = ["#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#333333", "#7b4fc9"]
_DASHES = ["-", "--", "-."]
_UNFINISHED: dict[str, Any] = {"linestyle": ":", "linewidth": 0.8}
_STYLE: Any = {
    "font.size": 7,
    "axes.titlesize": 7.5,
    "axes.titlelocation": "left",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.linewidth": 0.5,
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.formatter.limits": (-3, 6),
    "grid.color": "#eceef1",
    "lines.linewidth": 1.1,
    "lines.markersize": 3.5,
    "text.usetex": False,  # LaTeX would run a label as code.
    "text.parse_math": True,  # or the backslash that escapes a `$` would show
    "pdf.fonttype": 42,  # Many venues refuse the default, Type 3.
    "svg.fonttype": "none",
    "svg.hashsalt": "dqn",
}
# With no dates, the same runs give the same files.
_METADATA: dict[str, Any] = {"png": {}, "pdf": {"CreationDate": None}, "svg": {"Date": None}}


class CurvePanel(NamedTuple):
    title: str
    task: Task
    measure: Measure
    curves: dict[Contender, Curve]  # of the finished runs


def _styles(agents: list[Contender]) -> dict[Contender, dict[str, Any]]:
    return {
        agent: {
            "color": _COLORS[index % len(_COLORS)],
            "linestyle": _DASHES[index // len(_COLORS) % len(_DASHES)],
        }
        for index, agent in enumerate(agents)
    }


@matplotlib.rc_context(_STYLE)
def curves_figure(agents: list[Contender], title: str, panels: list[CurvePanel]) -> Figure:
    """Each unfinished run is drawn alone, dotted. Panels of one task share their y axis."""
    styles = _styles(agents)
    columns = len(panels) if len(panels) < 5 else 3 if len(panels) < 10 else 4
    rows = math.ceil(len(panels) / columns)
    figure = _figure(0.3 + 1.7 * rows, title, PAGE_WIDTH if columns > 1 else COLUMN_WIDTH)
    one_task = len({panel.task for panel in panels}) == 1
    grid = figure.subplots(rows, columns, sharey=one_task, squeeze=False).ravel()
    legend = {}
    for agent in agents:
        if counts := sorted({p.curves[agent].runs for p in panels if agent in p.curves}):
            span = f"{counts[0]}–{counts[-1]}" if len(counts) > 1 else counts[0]
            legend[f"{agent.label} (n={span})"] = styles[agent]
    for axes, panel in zip(grid, panels, strict=False):
        for agent in agents:
            if agent in panel.curves:
                plot_curve(axes, panel.curves[agent], **styles[agent])
            for run in agent.runs.get(panel.task, []):
                if not run.finished and (curve := curve_of([run], panel.measure)):
                    plot_curve(axes, curve, **styles[agent] | _UNFINISHED)
                    legend[f"{agent.label}, unfinished"] = styles[agent] | _UNFINISHED
        _name_axes(axes, panel, 110 // max(columns, 2))
    for unused in grid[len(panels) :]:
        unused.remove()
    _add_legend(figure, legend)
    return figure


def _name_axes(axes: Axes, panel: CurvePanel, characters: int) -> None:
    if not axes.lines:
        axes.text(0.5, 0.5, "none recorded", ha="center", color="gray", transform=axes.transAxes)
    axes.set(title=_wrapped(panel.title, characters), xlabel=panel.measure.x_unit, xlim=(0, None))
    axes.xaxis.set_major_locator(MaxNLocator(4, steps=[1, 2, 2.5, 5, 10]))
    if panel.measure.x_unit == "steps":
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))


def _add_legend(figure: Figure, styles: dict[str, dict[str, Any]]) -> None:
    """Below the panels, in room that the figure gains for it."""
    characters = int(17 * figure.get_figwidth())
    columns = int(np.clip(characters // (max(map(len, styles), default=0) + 6), 1, 4))
    labels = [_wrapped(label, characters - 6) for label in styles]
    lines = sum(label.count("\n") + 1 for label in labels)
    figure.set_figheight(figure.get_figheight() + 0.15 * math.ceil(lines / columns))
    handles = [Line2D([], [], **style) for style in styles.values()]
    figure.legend(handles, labels, loc="outside lower center", ncols=columns, frameon=False)


@matplotlib.rc_context(_STYLE)
def aggregate_figure(agents: list[Contender], suite: Suite) -> Figure:
    styles = _styles(agents)
    ranked = sorted(suite.iqm["final"], key=lambda agent: -suite.iqm["final"][agent].value)
    labels = [_wrapped(agent.label, 35) for agent in ranked]
    row_height = 0.1 + 0.11 * max(label.count("\n") + 1 for label in labels)
    count = f", {len(suite.tasks)} tasks" if len(suite.tasks) > 1 else ""
    figure = _figure(0.9 + row_height * len(ranked), suite.name + count)
    for axes, kind in zip(figure.subplots(1, 2, sharex=True, sharey=True), KINDS, strict=True):
        for row, agent in enumerate(ranked):
            if estimate := suite.iqm[kind].get(agent):
                color = styles[agent]["color"]
                if estimate.low is not None:
                    axes.hlines(row, estimate.low, estimate.high, color, linewidth=7, alpha=0.35)
                face = "white" if estimate.low is None else color
                axes.plot(estimate.value, row, "o", color=color, markerfacecolor=face)
        axes.set(title=f"{kind.capitalize()} score", xlabel=f"IQM of {suite.scale}")
        axes.set_yticks(range(len(ranked)), labels)
        axes.set_ylim(len(ranked) - 0.4, -0.6)
    return figure


@matplotlib.rc_context(_STYLE)
def improvement_figure(agents: list[Contender], pairs: list[Improvement]) -> Figure:
    compared = {agent for pair in pairs for agent in (pair.agent, pair.rival)}
    agents = [agent for agent in agents if agent in compared]
    count = len(agents)
    annotated = count <= MAX_ANNOTATED
    figure = _figure(0.6 + count * (0.35 if annotated else 0.2), "P(row beats column)")
    axes = figure.subplots()
    matrix = np.full((count, count), np.nan)
    for agent, rival, _, (value, low, high) in pairs:
        row, column = agents.index(agent), agents.index(rival)
        matrix[row, column], matrix[column, row] = value, 1 - value
        if not annotated:
            continue
        forward = backward = "no interval"
        decided = False
        if low is not None and high is not None:
            forward, backward = f"{low:.2f} – {high:.2f}", f"{1 - high:.2f} – {1 - low:.2f}"
            decided = low > 0.5 or high < 0.5
        for y, x, interval in ((row, column, forward), (column, row, backward)):
            weight = "bold" if decided else "normal"
            axes.text(x, y, f"{matrix[y, x]:.2f}", ha="center", va="bottom", fontweight=weight)
            axes.text(x, y + 0.08, interval, ha="center", va="top", fontsize=5.5)
    # The limits lie beyond 0 and 1 so that the darkest cell still shows black text.
    axes.pcolormesh(
        range(count), range(count), matrix, cmap="RdBu", vmin=-0.4, vmax=1.4, edgecolors="white"
    )
    names = [f"{_wrapped(agent.label, 35)}  ({n})" for n, agent in enumerate(agents, 1)]
    axes.set_xticks(range(count), [f"({n})" for n in range(1, count + 1)])
    axes.set_yticks(range(count), names)
    axes.invert_yaxis()
    axes.tick_params(length=0, labeltop=True, labelbottom=False)
    axes.grid(False)
    axes.spines[:].set_visible(False)
    return figure


@matplotlib.rc_context(_STYLE)
def rendered(figure: Figure, file_format: str) -> bytes:
    buffer = io.BytesIO()
    figure.savefig(buffer, format=file_format, dpi=240, metadata=_METADATA[file_format])
    return buffer.getvalue()


def _wrapped(text: str, width: int) -> str:
    return literal(textwrap.fill(text, width, max_lines=3, placeholder="…"))


def _figure(height: float, title: str, width: float = PAGE_WIDTH) -> Figure:
    figure = Figure(figsize=(width, height), layout="constrained")
    figure.suptitle(_wrapped(title, int(14 * width)), x=0.005, ha="left", fontweight="bold")
    return figure
