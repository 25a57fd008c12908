"""What the report says, section by section."""

import re
from collections.abc import Sequence
from statistics import fmean

import numpy as np
from matplotlib.figure import Figure

from dqn.report import figures
from dqn.report.atari import BASELINES
from dqn.report.caveats import caveats
from dqn.report.comparison import KINDS, Suite, all_tasks, improvements, pairings, scores, suites
from dqn.report.curves import curve_of
from dqn.report.document import Cell, Document, Image, ReportTable, Section, counted
from dqn.report.entries import UNSET
from dqn.report.figures import CurvePanel
from dqn.report.grouping import Contender
from dqn.report.runs import RETURNS, Measure
from dqn.report.statistics import Interval, iqm_estimate
from dqn.report.tasks import Task

LONG_TABLE = 25
_DESCRIPTIONS = {"iqm": "IQM on", "curves": "Learning curves on", "scalar": "Curves of"}
_ABOUT_LOGGED = "The IQM of the n finished runs, over the range that all of them cover."
_ABOUT_RETURNS = (
    f"{_ABOUT_LOGGED} Training returns include exploration. Wall times compare only on equal "
    "hardware under equal load."
)


def compose(agents: list[Contender], problems: list[str], tags: Sequence[str] = ()) -> Document:
    """`tags` are those of TensorBoard that get a figure."""
    aggregates, gaps = suites(agents)
    tasks = all_tasks(agents)
    played = dict.fromkeys(task for task, _, runs in pairings(agents) if runs[0].has_env)
    returns = {
        task.name: [_panel(agents, each.name.capitalize(), task, each) for each in RETURNS]
        for task in played
    }
    logged = {
        tag: [_panel(agents, task.name, task, Measure(tag)) for task in tasks] for tag in tags
    }
    sections = [
        _aggregate_section(agents, aggregates),
        Section(
            "Learning curves", _ABOUT_RETURNS, _images("curves", _curve_figures(agents, returns))
        ),
        Section("Logged figures", _ABOUT_LOGGED, _images("scalar", _curve_figures(agents, logged))),
        _improvement_section(agents),
        _scores_section(agents),
        _estimates_section(agents),
        _atari_section(agents),
        _settings_section(agents),
        _runs_section(agents),
    ]
    summary = (
        f"{counted(sum(len(runs) for *_, runs in pairings(agents)), 'run')} of "
        f"{counted(len(agents), 'agent')} on {counted(len(tasks), 'task')}. "
        "Bands, bars and brackets are 95% bootstrap intervals over runs."
    )
    return Document(
        summary,
        [*problems, *caveats(agents, tags), *gaps],
        [part for part in sections if part.images or (part.table and part.table.rows)],
        _curves_table([panel for row in [*returns.values(), *logged.values()] for panel in row]),
    )


def _images(kind: str, drawn: dict[str, Figure]) -> list[Image]:
    images = []
    for index, (title, figure) in enumerate(drawn.items(), 1):
        slug = "-".join(re.findall("[a-z0-9]+", title.lower()))[:60]
        images.append(Image(f"{kind}-{index}-{slug}", f"{_DESCRIPTIONS[kind]} {title}", figure))
    return images


def _table(file: str, header: str, rows: list[list[Cell]], long: int = LONG_TABLE) -> ReportTable:
    return ReportTable(file, header.split(), rows, folded=len(rows) > long)


def _aggregate_section(agents: list[Contender], aggregates: list[Suite]) -> Section:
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
    drawn = {suite.name: figures.aggregate_figure(agents, suite) for suite in aggregates}
    rows: list[list[Cell]] = [
        [suite.name, suite.scale, agent.label, len(suite.tasks), iqm, suite.iqm["best"].get(agent)]
        for suite in aggregates
        for agent, iqm in sorted(suite.iqm["final"].items(), key=lambda item: -item[1].value)
    ]
    table = _table("aggregate.csv", "suite scale agent tasks final_iqm* best_iqm*", rows, long=0)
    return Section("Aggregate scores", text, _images("iqm", drawn), table)


def _panel(agents: list[Contender], title: str, task: Task, measure: Measure) -> CurvePanel:
    finished = {agent: [r for r in agent.runs.get(task, []) if r.finished] for agent in agents}
    curves = {agent: found for agent in agents if (found := curve_of(finished[agent], measure))}
    return CurvePanel(title, task, measure, curves)


def _curve_figures(
    agents: list[Contender], panels: dict[str, list[CurvePanel]]
) -> dict[str, Figure]:
    return {title: figures.curves_figure(agents, title, row) for title, row in panels.items()}


def _curves_table(panels: list[CurvePanel]) -> ReportTable:
    rows: list[list[Cell]] = []
    for _, task, measure, curves in panels:
        for agent, (x, iqm, low, high, runs) in curves.items():
            points = np.transpose([x, iqm] if low is None or high is None else [x, iqm, low, high])
            rows += [
                [task.name, agent.label, runs, *measure, step, Interval(*values)]
                for step, *values in points.tolist()
            ]
    return _table("curves.csv", "task agent runs measure x_unit x iqm*", rows)


def _improvement_section(agents: list[Contender]) -> Section:
    pairs = improvements(agents)
    text = (
        "The chance that a run of one agent ends with a higher score than a run of another, "
        "averaged over the tasks both finished. It says how often, not by how much. In the chart, "
        "bold numbers have intervals that exclude 0.5, uncorrected for the number of pairs."
    )
    drawn = [figures.improvement_figure(agents, pairs)] if pairs else []
    rows: list[list[Cell]] = [
        [pair.agent.label, pair.rival.label, pair.tasks, pair.probability] for pair in pairs
    ]
    return Section(
        "Probability of improvement",
        text,
        [Image("improvement", "The probability for each pair of agents", each) for each in drawn],
        _table("improvement.csv", "agent rival tasks probability*", rows, long=0),
    )


def _scores_section(agents: list[Contender]) -> Section:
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
    return Section("Scores by task", text, table=_table("scores.csv", header, rows))


def _estimates_section(agents: list[Contender]) -> Section:
    rows: list[list[Cell]] = [
        [run.name, task.name, agent.label, Interval(value, found.low, found.high), *found[3:]]
        for task, agent, runs in pairings(agents)
        for run in runs
        if (found := run.estimated) and (value := found.start_value) is not None
    ]
    text = (
        "Estimated, not measured: each policy's discounted return as its logged data suggests "
        "it, beside that of the data's own episodes. The brackets cover "
        "chance in that data, but not what it lacks. Unsupported is the share of its states in "
        "which the policy takes an action that it hardly holds; if that is large, the estimate is "
        "a guess."
    )
    header = "run data agent estimated_value* gamma data_value unsupported"
    return Section("Estimates", text, table=_table("estimates.csv", header, rows))


def _atari_section(agents: list[Contender]) -> Section:
    rows: list[list[Cell]] = []
    for task, agent, _ in pairings(agents):
        if (baseline := BASELINES.get(task.atari_game or "")) and scores(agent, task):
            scaled = [list(map(baseline.normalise, scores(agent, task, kind))) for kind in KINDS]
            estimates = [iqm_estimate([values]) if values else None for values in scaled]
            rows.append([task.name, agent.label, baseline.random, baseline.human, *estimates])
    text = (
        "0 is random play and 1 is the human score, both from google-deepmind/dqn_zoo. Scores "
        "compare only under the same protocol."
    )
    table = _table("atari.csv", "task agent random human final_iqm* best_iqm*", rows)
    return Section("Human-normalised Atari scores", text, table=table)


def _settings_section(agents: list[Contender]) -> Section:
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
