"""Keeps apart scores whose episodes were cut off at different lengths."""

from collections.abc import Iterable

from dqn.report.runs import StoredRun


def cap_groups(runs: Iterable[StoredRun]) -> dict[StoredRun, int | None]:
    """For the runs of one task, the cap under which each can be ranked; None for no cap at all.

    A run with no episode cut off would have scored the same under any longer cap, so it joins
    the shortest such one.
    """
    runs = list(runs)
    cuts = {run.cap for run in runs if run.cut_off}
    return {run: min((cap for cap in cuts if cap >= run.cap), default=None) for run in runs}
