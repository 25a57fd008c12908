"""What the report says, section by section."""

import re
from statistics import fmean

from dqn.report import figures
from dqn.report.atari import BASELINES
from dqn.report.caveats import caveats
from dqn.report.comparison import KINDS, Suite, all_tasks, improvements, pairings, scores, suites
from dqn.report.curves import Curve
from dqn.report.document import Cell, Document, Image, ReportTable, Section, counted
from dqn.report.entries import UNSET
from dqn.report.grouping import Contender
from dqn.report.statistics import Interval, iqm_estimate
from dqn.report.tasks import Task

LONG_TABLE = 25

_Curves = dict[Task, dict[tuple[Contender, figures.Panel], Curve]]


def compose(agents: list[Contender], problems: list[str]) -> Document:
    aggregates, gaps = suites(agents)
    curves = _curves(agents)
    sections = [
        _aggregate_section(agents, aggregates),
        _curves_section(agents, curves),
        _improvement_section(agents),
        _scores_section(agents),
        _estimates_section(agents),
        _atari_section(agents),
        _settings_section(agents),
        _runs_section(agents),
    ]
    summary = (
        f"{counted(sum(len(runs) for *_, runs in pairings(agents)), 'run')} of "
        f"{counted(len(agents), 'agent')} on {counted(len(all_tasks(agents)), 'task')}. "
        "Bands, bars and brackets are 95% bootstrap intervals over runs."
    )
    return Document(
        summary,
        [*problems, *caveats(agents), *gaps],
        [section for section in sections if section],
        [_curves_table(curves)],
    )


def _image_file(kind: str, index: int, name: str) -> str:
    slug = "-".join(re.findall("[a-z0-9]+", name.lower()))[:60]
    return f"{kind}-{index}-{slug}.png"


def _table(file: str, header: str, rows: list[list[Cell]], long: int = LONG_TABLE) -> ReportTable:
    folded = f"Table of {counted(len(rows), 'row')}" if len(rows) > long else None
    return ReportTable(file, header.split(), rows, folded)


def _aggregate_section(agents: list[Contender], aggregates: list[Suite]) -> Section | None:
    if not aggregates:
        return None
    text = (
        "The interquartile mean (IQM) is the mean of the middle half of the runs. The final score "
        "is that of the last weights on fresh episodes. The best score is a run's highest "
        "evaluation, so it includes luck."
    )
    if any(suite.scale == "relative score" for suite in aggregates):
        text += (
            " A relative score is 0 for the lowest final score on a task in this report and 1 for "
            "the highest, so it cannot be compared with another report's."
        )
    images = [
        Image(
            _image_file("iqm", index, suite.name),
            f"IQM on {suite.name}",
            figures.aggregate_figure(agents, suite),
        )
        for index, suite in enumerate(aggregates, 1)
    ]
    rows: list[list[Cell]] = [
        [suite.name, suite.scale, agent.label, len(suite.tasks), iqm, suite.iqm["best"].get(agent)]
        for suite in aggregates
        for agent, iqm in sorted(suite.iqm["final"].items(), key=lambda item: -item[1].value)
    ]
    table = _table("aggregate.csv", "suite scale agent tasks final_iqm* best_iqm*", rows, long=0)
    return Section("Aggregate scores", text, images, table)


def _curves(agents: list[Contender]) -> _Curves:
    played = [pairing for pairing in pairings(agents) if pairing[2][0].has_env]
    curves: _Curves = {task: {} for task, _, _ in played}
    for task, agent, runs in played:
        for panel in figures.PANELS:
            if curve := figures.panel_curve([run for run in runs if run.finished], panel):
                curves[task][agent, panel] = curve
    return curves


def _curves_section(agents: list[Contender], curves: _Curves) -> Section | None:
    if not curves:
        return None
    text = (
        "The IQM of the n finished runs, over the range that all of them cover. Training returns "
        "include exploration. Wall times compare only on equal hardware under equal load."
    )
    images = [
        Image(
            _image_file("curves", index, task.name),
            f"Learning curves on {task.name}",
            figures.curves_figure(agents, task, task_curves),
        )
        for index, (task, task_curves) in enumerate(curves.items(), 1)
    ]
    return Section("Learning curves", text, images)


def _curves_table(curves: _Curves) -> ReportTable:
    rows: list[list[Cell]] = []
    for task, task_curves in curves.items():
        for (agent, panel), curve in task_curves.items():
            columns = [
                [None] * len(curve.x) if values is None else values.tolist()
                for values in (curve.x, curve.iqm, curve.low, curve.high)
            ]
            rows += [
                [task.name, agent.label, curve.runs, *panel, *point]
                for point in zip(*columns, strict=True)
            ]
    return _table("curves.csv", "task agent runs measure x_unit x iqm iqm_low iqm_high", rows)


def _improvement_section(agents: list[Contender]) -> Section | None:
    pairs = improvements(agents)
    if not pairs:
        return None
    text = (
        "The chance that a run of one agent ends with a higher score than a run of another, "
        "averaged over the tasks both finished. It says how often, not by how much. In the chart, "
        "bold numbers have intervals that exclude 0.5, uncorrected for the number of pairs."
    )
    png = figures.improvement_figure(agents, pairs)
    rows: list[list[Cell]] = [
        [pair.agent.label, pair.rival.label, pair.tasks, pair.probability] for pair in pairs
    ]
    return Section(
        "Probability of improvement",
        text,
        [Image("improvement.png", "Probability of improvement for each pair of agents", png)],
        _table("improvement.csv", "agent rival tasks probability*", rows, long=0),
    )


def _scores_section(agents: list[Contender]) -> Section | None:
    rows: list[list[Cell]] = []
    for task, agent, runs in pairings(agents):
        if not runs[0].has_env:
            continue
        final, best = (scores(agent, task, kind) for kind in KINDS)
        unfinished = sum(not run.finished for run in runs)
        row: list[Cell] = [task.name, agent.label, len(final), unfinished]
        row += (
            [iqm_estimate([final]), fmean(final), min(final), max(final)] if final else [None] * 4
        )
        rows.append([*row, iqm_estimate([best]) if best else None])
    header = "task agent runs unfinished final_iqm* final_mean final_min final_max best_iqm*"
    text = "Raw returns. The mean and the minimum show failed runs, which the IQM drops."
    return (
        Section("Scores by task", text, table=_table("scores.csv", header, rows)) if rows else None
    )


def _estimates_section(agents: list[Contender]) -> Section | None:
    rows: list[list[Cell]] = [
        [run.name, task.name, agent.label, Interval(value, found.low, found.high), *found[3:]]
        for task, agent, runs in pairings(agents)
        for run in runs
        if (found := run.estimated) and (value := found.start_value) is not None
    ]
    if not rows:
        return None
    text = (
        "Estimated, not measured: each policy's discounted return as its logged data suggests "
        "it, beside that of the data's own episodes. The brackets cover "
        "chance in that data, but not what it lacks. Unsupported is the share of its states in "
        "which the policy takes an action that it hardly holds; if that is large, the estimate is "
        "a guess."
    )
    header = "run data agent estimated_value* gamma data_value unsupported"
    return Section("Estimates", text, table=_table("estimates.csv", header, rows))


def _atari_section(agents: list[Contender]) -> Section | None:
    rows: list[list[Cell]] = []
    for task, agent, _ in pairings(agents):
        if (baseline := BASELINES.get(task.atari_game or "")) and scores(agent, task):
            scaled = [list(map(baseline.normalise, scores(agent, task, kind))) for kind in KINDS]
            estimates = [iqm_estimate([values]) if values else None for values in scaled]
            rows.append([task.name, agent.label, baseline.random, baseline.human, *estimates])
    if not rows:
        return None
    text = (
        "0 is random play and 1 is the human score, both from google-deepmind/dqn_zoo. Scores "
        "compare only under the same protocol."
    )
    table = _table("atari.csv", "task agent random human final_iqm* best_iqm*", rows)
    return Section("Human-normalised Atari scores", text, table=table)


def _settings_section(agents: list[Contender]) -> Section | None:
    rows: list[list[Cell]] = []
    task_count = len(all_tasks(agents))
    for key in agents[0].settings:
        holders: dict[tuple[str, str], list[str]] = {}
        for agent in agents:
            by_task = agent.settings[key]
            for value in sorted(set(by_task.values()) - {UNSET}):
                names = sorted(task.name for task in by_task if by_task[task] == value)
                tasks = "all" if len(names) == task_count else "; ".join(names)
                holders.setdefault((value, tasks), []).append(agent.label)
        for (value, tasks), labels in holders.items():
            everyone = len(labels) == len(agents)
            rows.append([key, value, "all" if everyone else "; ".join(labels), tasks])
    if not rows:
        return None
    text = (
        "Every setting that is not the same in all runs, with the agents that have each value, and "
        "on which tasks. A label may leave out what most agents share."
    )
    table = _table("settings.csv", "setting value agents tasks", rows)
    return Section("Settings", text, table=table)


def _runs_section(agents: list[Contender]) -> Section:
    rows: list[list[Cell]] = [
        [
            run.name,
            task.name,
            agent.label,
            str(run.config.get("seed", "")),
            "finished" if run.finished else "unfinished",
            run.env_steps,
            run.wall_seconds,
            run.final_score,
            run.best_score,
        ]
        for task, agent, runs in pairings(agents)
        for run in runs
    ]
    header = "run task agent seed status steps wall_seconds final_score best_score"
    text = "An unfinished run shows its best score so far."
    return Section("Runs", text, table=_table("runs.csv", header, rows))
