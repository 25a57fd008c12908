"""The figure of one run. No pyplot, so no window and no global state."""

import io
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter

from dqn.common.terminal import printable

Columns = dict[str, np.ndarray]

_POINTS = 100  # at most, in a curve of training returns
_LEAST_AVERAGED = 5
_MOST_NAMED = 10  # the colours repeat after that


class _ShownFigure(Figure):
    def _repr_png_(self) -> bytes:
        """Jupyter knows how to show a plain figure only once pyplot has drawn one."""
        self.savefig(buffer := io.BytesIO(), format="png")
        return buffer.getvalue()


def returns_figure(title: str, curves: dict[str, tuple[Columns, Columns]]) -> Figure:
    """Returns against steps. `curves` holds each seed's episodes and evaluations, by its name."""
    figure = _ShownFigure(figsize=(7, 4), layout="constrained")
    axes = figure.subplots()
    key = "C0" if len(curves) == 1 else "0.3"
    handles = [
        Line2D([], [], color=key, marker="o", markersize=4, label="evaluation"),
        Line2D([], [], color=key, alpha=0.35, label="training, with exploration"),
    ]
    for index, (name, (episodes, evaluations)) in enumerate(curves.items()):
        color = f"C{index}"
        if count := len(episodes.get("step", ())):
            groups = np.array_split(np.arange(count), np.clip(count // _LEAST_AVERAGED, 1, _POINTS))
            x, y = ([episodes[c][group].mean() for group in groups] for c in ("step", "return"))
            axes.plot(x, y, color=color, alpha=0.35, marker="." if len(x) == 1 else "")
        if evaluations:
            axes.plot(evaluations["step"], evaluations["return_mean"], "o-", color=color, ms=4)
            if (cut := evaluations["capped"] > 0).any():
                points = evaluations["step"][cut], evaluations["return_mean"][cut]
                axes.plot(*points, "o", color=color, ms=4, mfc="white")
        if 1 < len(curves) <= _MOST_NAMED:
            handles.append(Line2D([], [], color=color, linewidth=4, label=name))
    if any(np.any(evaluations.get("capped", 0)) for _, evaluations in curves.values()):
        style: Any = {"marker": "o", "ms": 4, "mfc": "white", "ls": ""}
        handles.append(Line2D([], [], color=key, label="evaluation with cut episodes", **style))
    axes.set_title(printable(title), parse_math=False)
    axes.set(xlabel="steps", ylabel="mean return", xlim=(0, None))
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    axes.grid(alpha=0.3)
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(handles=handles, frameon=False)
    return figure
