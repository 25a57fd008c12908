import itertools

import numpy as np
import pytest
from matplotlib.figure import Figure
from scipy.stats import mannwhitneyu, trim_mean

from dqn.report.curves import binned, combine_runs, plot_curve
from dqn.report.statistics import interquartile_mean, iqm_estimate, probability_of_improvement

A = [
    [0.1, 0.5, 0.9, 1.3, 0.7, 0.2],
    [2.0, 1.1, 1.6, 0.4, 1.9, 1.2],
    [0.3, 0.3, 0.8, 0.6, 0.05, 1.0],
]
B = [
    [0.2, 0.4, 0.5, 0.3, 1.0, 0.0],
    [1.0, 1.5, 0.7, 0.9, 1.2, 0.6],
    [0.3, 0.1, 0.9, 0.25, 0.45, 0.15],
]


@pytest.mark.parametrize(
    ("estimate", "value", "interval"),
    [
        (lambda: iqm_estimate(A), 0.75, (0.5, 1.01)),
        (lambda: iqm_estimate(B), 0.53, (0.375, 0.72)),
        (lambda: probability_of_improvement(A, B), 0.6712962962962963, (0.4815, 0.8472)),
    ],
)
def test_agrees_with_rliable(estimate, value, interval):
    # From get_interval_estimates in rliable 1.2.0. The ends carry the noise of resampling.
    found = estimate()
    assert found.value == pytest.approx(value, abs=1e-12)
    assert found[1:] == pytest.approx(interval, abs=0.015)


@pytest.mark.parametrize("count", range(1, 14))
def test_iqm_is_the_trimmed_mean(count):
    values = np.random.default_rng(count).normal(size=(3, count))
    expected = trim_mean(values, 0.25, axis=-1)
    assert interquartile_mean(values) == pytest.approx(expected)
    assert interquartile_mean(values, np.full(count, 0.3)) == pytest.approx(expected)


def test_a_task_with_more_runs_counts_no_more():
    # Pooled, the middle half would be all ones. Redrawing across tasks would widen the interval.
    assert iqm_estimate([[0, 0], [1] * 6]) == pytest.approx((0.5, 0.5, 0.5))


def test_one_run_gives_no_interval():
    assert iqm_estimate([[3.0], [1.0, 1.0]]) == (2.0, None, None)
    assert probability_of_improvement([[2]], [[1, 2, 3, 4]]) == (0.375, None, None)


def test_improvement_is_the_mean_mann_whitney_share():
    rng = np.random.default_rng(0)
    for _ in range(10):
        ours, theirs = ([rng.integers(5, size=rng.integers(1, 7)) for _ in range(3)] for _ in "ab")
        shares = [
            mannwhitneyu(x, y, method="exact").statistic / (len(x) * len(y))
            for x, y in zip(ours, theirs, strict=True)
        ]
        assert probability_of_improvement(ours, theirs, 2).value == pytest.approx(np.mean(shares))


def test_the_order_of_runs_does_not_move_an_interval():
    assert iqm_estimate(A) == iqm_estimate([task[::-1] for task in A])


@pytest.mark.parametrize("scores", [[], [[]], [1.0, 2.0], [[np.nan]]])
def test_bad_scores_are_refused(scores):
    with pytest.raises(ValueError, match="scores must be"):
        iqm_estimate(scores)


def test_a_curve_is_never_extrapolated():
    curve = combine_runs([([0, 10], [0, 10]), ([4, 20], [8, 40])])
    assert (curve.x.tolist(), curve.iqm.tolist()) == ([4, 10], [6, 15])


def test_the_band_matches_every_possible_resample():
    values = [0.0, 1.0, 2.0, 4.0, 50.0]
    resampled = trim_mean(list(itertools.product(values, repeat=5)), 0.25, axis=-1)
    curve = combine_runs([([1], [value]) for value in values])
    assert curve.iqm == pytest.approx([7 / 3])
    # Three standard errors of a percentile taken from 1,000 draws.
    assert np.percentile(resampled, 1) <= curve.low[0] <= np.percentile(resampled, 4)
    assert np.percentile(resampled, 96) <= curve.high[0] <= np.percentile(resampled, 99)


def test_runs_that_share_no_range_give_one_point():
    curve = combine_runs([([1, 2], [0, 10]), ([4], [20])])
    assert (curve.x.tolist(), curve.iqm.tolist()) == ([3], [15])


def test_binning_skips_empty_bins():
    x, y = binned([0, 2, 9], [1, 3, 7], bins=3)
    assert (x.tolist(), y.tolist()) == ([1, 9], [2, 7])


@pytest.mark.parametrize(("runs", "bands"), [(1, 0), (2, 1)])
def test_a_band_needs_two_runs_and_a_label_is_not_mathematics(runs, bands):
    axes = Figure().subplots()
    line = plot_curve(axes, combine_runs([([0, 1], [0, k]) for k in range(runs)]), "$x$")
    assert (len(axes.collections), line.get_label()) == (bands, r"\$x\$")
