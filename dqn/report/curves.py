"""Learning curves: many runs in, one line with its interval out."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from numpy.typing import ArrayLike

from dqn.common.terminal import printable
from dqn.report.runs import RETURNS, TRAINING, Measure, StoredRun
from dqn.report.statistics import PERCENTILES, interquartile_mean

POINTS = 100
# Fewer than for a table's figure: the eye cannot see the difference in a band.
BAND_RESAMPLES = 1000


class Curve(NamedTuple):
    x: np.ndarray
    iqm: np.ndarray
    low: np.ndarray | None
    high: np.ndarray | None
    runs: int


def binned(x: ArrayLike, y: ArrayLike, bins: int = 50) -> tuple[np.ndarray, np.ndarray]:
    """The mean x and mean y in each of `bins` equal stretches of x that holds a point."""
    x, y = np.asarray(x, dtype=float), np.asarray(y, dtype=float)
    counts = np.histogram(x, bins)[0]
    x_sums, y_sums = (np.histogram(x, bins, weights=values)[0] for values in (x, y))
    filled = counts > 0
    return x_sums[filled] / counts[filled], y_sums[filled] / counts[filled]


def combine_runs(runs: Sequence[tuple[ArrayLike, ArrayLike]]) -> Curve:
    """The interquartile mean of (x, y) series, with a pointwise 95% bootstrap band.

    The curve covers only the x that all runs cover, so every point rests on the same runs.
    Runs that share no x give one point, from the last of each.
    """
    series = [(np.asarray(x, dtype=float), np.asarray(y, dtype=float)) for x, y in runs]
    if not series or any(x.ndim != 1 or not x.size or x.shape != y.shape for x, y in series):
        raise ValueError("each run must be a pair (x, y) of equal, non-zero length")
    if any((np.diff(x) < 0).any() for x, _ in series):
        raise ValueError("x must not decrease within a run")
    start, end = max(x[0] for x, _ in series), min(x[-1] for x, _ in series)
    if start > end:
        grid = np.array([np.mean([x[-1] for x, _ in series])])
        values = np.array([[y[-1] for _, y in series]])
    else:
        grid = np.unique(np.concatenate([x[(start <= x) & (x <= end)] for x, _ in series]))
        if len(grid) > POINTS:
            grid = np.linspace(start, end, POINTS)
        values = np.stack([np.interp(grid, x, y) for x, y in series], axis=-1)
    low = high = None
    if len(series) > 1:
        draws = np.random.default_rng(0).integers(len(series), size=(BAND_RESAMPLES, len(series)))
        redrawn = interquartile_mean(np.sort(values)[:, draws])
        low, high = np.percentile(redrawn, PERCENTILES, axis=-1)
    return Curve(grid, interquartile_mean(values), low, high, len(series))


def curve_of(runs: Sequence[StoredRun], measure: Measure) -> Curve | None:
    """Of those runs that recorded `measure`. Long series are averaged, since they are noisy."""
    found = [run.series[measure] for run in runs if measure in run.series]
    series = [(x, y) for x, y in (points[:, np.isfinite(points[1])] for points in found) if len(x)]
    if measure == TRAINING:
        series = [binned(x, y) for x, y in series]
    elif measure not in RETURNS:
        series = [binned(x, y, POINTS) if len(x) > POINTS else (x, y) for x, y in series]
    return combine_runs(series) if series else None


def literal(text: str) -> str:
    """Text that matplotlib will not read as mathematics."""
    return printable(text).replace("$", r"\$")


def plot_curve(axes: Axes, curve: Curve, label: str | None = None, **style: Any) -> Line2D:
    """Draw a curve and its band. `style` goes to `Axes.plot`."""
    lone_point = len(curve.x) == 1
    style = {"marker": "o" if lone_point else "", **style}
    (line,) = axes.plot(curve.x, curve.iqm, label=label and literal(label), **style)
    if curve.low is not None and curve.high is not None:
        color = line.get_color()
        if lone_point:
            axes.vlines(curve.x, curve.low, curve.high, color=color, alpha=0.5)
        else:
            axes.fill_between(curve.x, curve.low, curve.high, color=color, alpha=0.15, linewidth=0)
    return line
