"""The report's figures, as PNG bytes. No pyplot, so no window and no global state."""

import io
import textwrap
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter, MaxNLocator

from dqn.report.comparison import KINDS, Improvement, Suite
from dqn.report.curves import Curve, binned, combine_runs, literal, plot_curve
from dqn.report.grouping import Contender
from dqn.report.runs import StoredRun
from dqn.report.tasks import Task

WIDTH = 11.5
# Beyond this many agents the cells of the matrix are too small to hold numbers.
MAX_ANNOTATED = 12
_COLORS = ["#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#333333", "#7b4fc9"]
_DASHES = ["-", "--", "-."]
_UNFINISHED: dict[str, Any] = {"linestyle": ":", "linewidth": 1.2}


class Panel(NamedTuple):
    name: str
    x_label: str


PANELS = (
    Panel("evaluation return", "steps"),
    Panel("evaluation return", "wall seconds"),
    Panel("training return", "steps"),
)


def _series(run: StoredRun, panel: Panel) -> tuple[np.ndarray, np.ndarray]:
    if panel.name == "training return":
        return binned(*run.training)
    return run.evaluation_by_step if panel.x_label == "steps" else run.evaluation_by_time


def panel_curve(runs: list[StoredRun], panel: Panel) -> Curve | None:
    series = [(x, y) for x, y in (_series(run, panel) for run in runs) if len(x)]
    return combine_runs(series) if series else None


def agent_styles(agents: list[Contender]) -> dict[Contender, dict[str, Any]]:
    return {
        agent: {
            "color": _COLORS[index % len(_COLORS)],
            "linestyle": _DASHES[index // len(_COLORS) % len(_DASHES)],
        }
        for index, agent in enumerate(agents)
    }


def curves_figure(
    agents: list[Contender], task: Task, curves: dict[tuple[Contender, Panel], Curve]
) -> bytes:
    """`curves` are those of finished runs; each unfinished run is drawn alone, dotted."""
    styles = agent_styles(agents)
    players = [agent for agent in agents if task in agent.runs]
    handles = [Line2D([], [], linewidth=2, **styles[agent]) for agent in players]
    labels = [
        f"{agent.label} (n={sum(run.finished for run in agent.runs[task])})" for agent in players
    ]
    unfinished = [(agent, run) for agent in players for run in agent.runs[task] if not run.finished]
    if unfinished:
        handles.append(Line2D([], [], color="gray", **_UNFINISHED))
        labels.append("unfinished run")
    columns = int(np.clip(140 // (max(map(len, labels)) + 8), 1, 4))
    labels = [_wrapped(label, 130) for label in labels]
    lines = sum(label.count("\n") + 1 for label in labels)
    figure = _figure(3.5 + 0.22 * np.ceil(lines / columns))
    figure.suptitle(_wrapped(task.name, 100), x=0.005, ha="left", fontweight="bold")
    for axes, panel in zip(figure.subplots(1, 3, sharey=True), PANELS, strict=True):
        for agent in players:
            if (agent, panel) in curves:
                plot_curve(axes, curves[agent, panel], linewidth=1.7, **styles[agent])
        for agent, run in unfinished:
            if curve := panel_curve([run], panel):
                plot_curve(axes, curve, **(styles[agent] | _UNFINISHED))
        if not axes.lines:
            axes.text(
                0.5, 0.5, "none recorded", ha="center", color="gray", transform=axes.transAxes
            )
        axes.set_title(panel.name.capitalize(), fontsize=10, loc="left")
        axes.set_xlabel(panel.x_label)
        axes.set_xlim(left=0)
        axes.xaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 2.5, 5, 10]))
        if panel.x_label == "steps":
            axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        _tidy(axes)
    figure.legend(handles, labels, loc="outside lower center", ncols=columns, frameon=False)
    return _png(figure)


def aggregate_figure(agents: list[Contender], suite: Suite) -> bytes:
    styles = agent_styles(agents)
    ranked = sorted(suite.iqm["final"], key=lambda agent: -suite.iqm["final"][agent].value)
    labels = [_wrapped(agent.label, 45) for agent in ranked]
    row_height = 0.16 + 0.16 * max(label.count("\n") + 1 for label in labels)
    figure = _figure(1.3 + row_height * len(ranked))
    count = f", {len(suite.tasks)} tasks" if len(suite.tasks) > 1 else ""
    figure.suptitle(_wrapped(suite.name + count, 100), x=0.005, ha="left", fontweight="bold")
    for axes, kind in zip(figure.subplots(1, 2, sharex=True, sharey=True), KINDS, strict=True):
        for row, agent in enumerate(ranked):
            if estimate := suite.iqm[kind].get(agent):
                color = styles[agent]["color"]
                if estimate.low is not None:
                    axes.hlines(row, estimate.low, estimate.high, color, linewidth=11, alpha=0.35)
                face = "white" if estimate.low is None else color
                axes.plot(estimate.value, row, "o", color=color, markerfacecolor=face)
        axes.set_title(f"{kind.capitalize()} score", fontsize=10, loc="left")
        axes.set_xlabel(f"IQM of {suite.scale}")
        axes.set_yticks(range(len(ranked)), labels)
        axes.set_ylim(len(ranked) - 0.4, -0.6)
        _tidy(axes)
    return _png(figure)


def improvement_figure(agents: list[Contender], pairs: list[Improvement]) -> bytes:
    compared = {agent for pair in pairs for agent in (pair.agent, pair.rival)}
    agents = [agent for agent in agents if agent in compared]
    count = len(agents)
    annotated = count <= MAX_ANNOTATED
    figure = _figure(1.2 + count * (0.5 if annotated else 0.3))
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
            axes.text(x, y + 0.08, interval, ha="center", va="top", fontsize=7.5)
    # The limits lie beyond 0 and 1 so that the darkest cell still shows black text.
    axes.pcolormesh(
        range(count), range(count), matrix, cmap="RdBu", vmin=-0.4, vmax=1.4, edgecolors="white"
    )
    numbers = [str(number) for number in range(1, count + 1)]
    names = [
        f"{_wrapped(agent.label, 50)}  ({n})" for n, agent in zip(numbers, agents, strict=True)
    ]
    axes.set_xticks(range(count), [f"({number})" for number in numbers])
    axes.set_yticks(range(count), names)
    axes.invert_yaxis()
    axes.tick_params(length=0, labeltop=True, labelbottom=False)
    axes.spines[:].set_visible(False)
    figure.suptitle("P(row beats column)", x=0.005, ha="left", fontweight="bold")
    return _png(figure)


def _wrapped(text: str, width: int) -> str:
    return literal(textwrap.fill(text, width, max_lines=3, placeholder="…"))


def _figure(height: float) -> Figure:
    return Figure(figsize=(WIDTH, height), layout="constrained")


def _tidy(axes: Axes) -> None:
    axes.spines[["top", "right"]].set_visible(False)
    axes.spines[["left", "bottom"]].set_color("#b8bec6")
    axes.tick_params(color="#b8bec6", labelsize=9)
    axes.grid(color="#eceef1")
    axes.set_axisbelow(True)


def _png(figure: Figure) -> bytes:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=140)
    return buffer.getvalue()
