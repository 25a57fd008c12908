"""What a reader must know before trusting the report's figures."""

from collections.abc import Iterator, Sequence

import numpy as np

from dqn.report.comparison import all_tasks, pairings, scores
from dqn.report.document import counted
from dqn.report.grouping import Contender
from dqn.report.runs import Measure

# Percentile intervals from fewer runs cover the truth much less often than they claim.
FEW_RUNS = 5
_FEW_EPISODES = 2


def caveats(agents: list[Contender], tags: Sequence[str] = ()) -> Iterator[str]:
    played = list(pairings(agents))
    every_run = [run for *_, runs in played for run in runs]
    if unfinished := sum(not run.finished for run in every_run):
        yield f"{counted(unfinished, 'unfinished run')}: dotted in the curves, and in no score."
    if estimated := [run.estimated for run in every_run if run.estimated]:
        yield (
            f"{counted(len(estimated), 'run')} had no env, and so no score. The values under "
            "Estimates come from logged data, were not measured, and are in no ranking."
        )
    unscored = sum(r.finished and r.final_score is None and not r.estimated for r in every_run)
    if unscored:
        yield f"{counted(unscored, 'finished run')} with no final score to count."
    cut_off = [task.name for task, _, runs in played for run in runs if run.cut_off]
    if cut_off:
        yield (
            f"A score of {counted(len(cut_off), 'run')} includes episodes that were cut off before "
            f"their end, on {'; '.join(dict.fromkeys(cut_off))}."
        )
    if points := sum(run.cut_evaluations for run in every_run if not run.cut_off):
        yield (
            f"The curves rest on {counted(points, 'evaluation')} in which episodes were stopped "
            "before their end."
        )
    if any(task.cap for task, _, _ in played):
        yield (
            "Scores that were cut off at different lengths cannot be compared, so they are listed "
            "as different tasks. To compare such runs, train them with the same eval.max_steps."
        )
    for tag in tags:
        logged = [run.series[Measure(tag)] for run in every_run if tag in run.tags]
        if missing := len(every_run) - len(logged):
            yield f"{counted(missing, 'run')} did not log {tag}."
        if broken := sum(not np.isfinite(points).all() for points in logged):
            yield f"{counted(broken, 'run')} logged a NaN or infinite {tag}, which is not drawn."
    yield from _few_episodes(agents)
    counts = {len(scores(agent, task)) for task, agent, _ in played}
    if 1 in counts:
        yield (
            "Where an agent has one run on a task there is no interval, and a difference may be "
            "luck. Train with seeds=10 before drawing conclusions."
        )
    if any(1 < count < FEW_RUNS for count in counts):
        yield f"Some intervals rest on fewer than {FEW_RUNS} runs, and are likely too narrow."
    for task, agent, runs in played:
        seeds = [str(run.config["seed"]) for run in runs if run.config.get("seed") is not None]
        if len(set(seeds)) < len(seeds):
            yield (
                f"Runs of {agent.label} on {task.name} share a seed. They are counted as "
                "independent, so the intervals are too narrow."
            )


def _few_episodes(agents: list[Contender]) -> Iterator[str]:
    for task in all_tasks(agents):
        played = [(agent, run) for agent in agents for run in agent.runs.get(task, [])]
        thin = {run: run.evaluation_episodes <= _FEW_EPISODES for _, run in played}
        if labels := dict.fromkeys(agent.label for agent, run in played if thin[run].any()):
            finals = sum(run.finished and bool(few[-1:].any()) for run, few in thin.items())
            among = f", among them {counted(finals, 'final score')}" if finals else ""
            yield (
                f"Only 1 or 2 episodes are behind {sum(few.sum() for few in thin.values())} of the "
                f"{sum(map(len, thin.values()))} evaluation points on {task.name}{among}. These "
                f"are of {'; '.join(labels)}, and may be luck. Raise eval.episodes"
                f"{' and eval.final_episodes' if finals else ''}."
            )
