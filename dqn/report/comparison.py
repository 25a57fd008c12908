"""Comparing agents' scores, across tasks whose returns are on different scales."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import combinations
from typing import Literal, NamedTuple

from dqn.report.atari import BASELINES
from dqn.report.grouping import Contender
from dqn.report.runs import StoredRun
from dqn.report.statistics import Interval, iqm_estimate, probability_of_improvement
from dqn.report.tasks import Task

Kind = Literal["final", "best"]
KINDS: tuple[Kind, ...] = ("final", "best")


@dataclass(frozen=True)
class Suite:
    """Tasks that can be put on one scale, and each agent's IQM over them."""

    name: str
    scale: str
    tasks: list[Task]
    iqm: dict[Kind, dict[Contender, Interval]]


class Improvement(NamedTuple):
    agent: Contender
    rival: Contender
    tasks: int
    probability: Interval


def all_tasks(agents: list[Contender]) -> list[Task]:
    return sorted({task for agent in agents for task in agent.runs}, key=lambda task: task.name)


def pairings(agents: list[Contender]) -> Iterator[tuple[Task, Contender, list[StoredRun]]]:
    """Each agent's runs on each task, task by task."""
    for task in all_tasks(agents):
        yield from ((task, agent, agent.runs[task]) for agent in agents if task in agent.runs)


def scores(agent: Contender, task: Task, kind: Kind = "final") -> list[float]:
    """One score per finished run. A run cut short had fewer tries at a best score too."""
    finished = [run for run in agent.runs.get(task, []) if run.finished]
    found = [run.final_score if kind == "final" else run.best_score for run in finished]
    return [score for score in found if score is not None]


def suites(agents: list[Contender]) -> tuple[list[Suite], list[str]]:
    """An aggregate for each Atari protocol and one for all other tasks; and notes on gaps."""
    families: dict[str | None, list[Task]] = defaultdict(list)
    for task in all_tasks(agents):
        if any(scores(agent, task) for agent in agents):
            atari = f"Atari ({task.protocol})" if task.protocol else "Atari"
            families[atari if task.atari_game in BASELINES else None].append(task)
    found, notes = [], []
    for atari_name, tasks in families.items():
        players = [agent for agent in agents if any(scores(agent, task) for task in tasks)]
        shared = [task for task in tasks if all(scores(agent, task) for agent in players)]
        if len(shared) < len(tasks):
            names = ", ".join(task.name for task in tasks if task not in shared)
            notes.append(f"Left out of the aggregate, as not every agent has a score: {names}.")
        if not shared:
            continue
        scalers: list[Callable[[float], float]]
        if atari_name:
            name, scale = atari_name, "human-normalised score"
            scalers = [BASELINES[str(task.atari_game)].normalise for task in shared]
        elif len(shared) == 1:
            name, scale, scalers = shared[0].name, "return", [lambda score: score]
        else:
            name = "Overall" if len(families) == 1 else "Other envs"
            scale = "relative score"
            scalers = [_relative_scale(players, task) for task in shared]
        iqm = {
            kind: {
                agent: iqm_estimate(
                    [
                        [scaler(score) for score in scores(agent, task, kind)]
                        for task, scaler in zip(shared, scalers, strict=True)
                    ]
                )
                for agent in players
                if all(scores(agent, task, kind) for task in shared)
            }
            for kind in KINDS
        }
        found.append(Suite(name, scale, shared, iqm))
    return found, notes


def _relative_scale(agents: list[Contender], task: Task) -> Callable[[float], float]:
    """0 for the lowest final score of any run on the task, and 1 for the highest."""
    finals = [score for agent in agents for score in scores(agent, task)]
    low, high = min(finals), max(finals)
    # Where all runs tie, each one is as good as the highest.
    return lambda score: (score - low) / (high - low) if high > low else 1.0


def improvements(agents: list[Contender]) -> list[Improvement]:
    """Every pair of agents, once, on the final scores of the tasks that both finished."""
    found = []
    for agent, rival in combinations(agents, 2):
        tasks = [task for task in all_tasks([agent]) if scores(agent, task) and scores(rival, task)]
        if tasks:
            probability = probability_of_improvement(
                [scores(agent, task) for task in tasks], [scores(rival, task) for task in tasks]
            )
            found.append(Improvement(agent, rival, len(tasks), probability))
    return found
