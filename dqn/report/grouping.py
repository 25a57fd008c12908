"""Sorting runs into agents (who played), from their configs."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass

from dqn.report.entries import ALGORITHM, UNSET, Entry, Group, partition, values_of, varies_within
from dqn.report.labels import BASELINE, labels_of, relabelled
from dqn.report.runs import StoredRun
from dqn.report.settings import agent_settings
from dqn.report.tasks import Task, divided_by_cap, tasks_of


@dataclass(frozen=True, eq=False)
class Contender:
    """Runs that differ only in seed, task, and what follows from the task."""

    label: str
    runs: dict[Task, list[StoredRun]]
    # The settings that are not the same in the whole report, with this agent's value on each task.
    settings: dict[str, dict[Task, str]]


def group_runs(runs: list[StoredRun], labels: Sequence[tuple[str, str]] = ()) -> list[Contender]:
    """Each of `labels` is a folder or an agent's label, and the user's own label for it."""
    tasks = tasks_of(runs)
    entries = [
        Entry(run, task, agent_settings(run.config)) for run, task in zip(runs, tasks, strict=True)
    ]
    # Agents are told apart first, or a short and a long run would pass for one tuned to two tasks.
    ranked_on = divided_by_cap(runs, tasks)
    all_keys = {key for entry in entries for key in entry.settings}
    differing = sorted(key for key in all_keys if len(values_of(entries, key)) > 1)
    keys = sorted(differing, key=lambda key: _precedence(entries, key))
    groups = _split(entries, keys, [])
    shown = [key for key in differing if not _repeats_the_choice(entries, key)]
    found = zip(labels_of(entries, keys, groups), (members for members, _ in groups), strict=True)
    agents = sorted(found, key=lambda agent: agent[0] != BASELINE)
    return [
        Contender(
            label,
            {
                task: [entry.run for entry in same_task]
                for task, same_task in partition(members, lambda e: ranked_on[e.run]).items()
            },
            {key: {ranked_on[e.run]: e.get(key) for e in members} for key in shown},
        )
        for label, members in (relabelled(agents, labels) if labels else agents)
    ]


def _repeats_the_choice(entries: list[Entry], key: str) -> bool:
    """Whether `key` is such as `head._target_`, and says no more than `head` does."""
    group = key.removesuffix("._target_")
    chosen = [entry for entry in entries if entry.get(group) != UNSET]
    return group != key and bool(chosen) and not varies_within(chosen, key, lambda e: e.get(group))


def _precedence(entries: list[Entry], key: str) -> tuple[bool, bool, bool, bool, int]:
    """Causes come before their effects, and keys whose values carry across tasks before others."""
    parts = partition(entries, lambda entry: entry.get(key)).values()
    carries = any(len({entry.task for entry in part}) > 1 for part in parts)
    is_choice = any(key in entry.run.config.get("choices", {}) for entry in entries)
    return not carries, key != "experiment", key != "learner", not is_choice, key.count(".")


def _split(entries: list[Entry], keys: list[str], used: list[str]) -> list[Group]:
    """Divide until runs on one task agree in everything; gives each part and the keys it took.

    Across tasks only the algorithm divides, so per-env tuning leaves an agent whole.
    """
    within = (key for key in keys if varies_within(entries, key, lambda entry: entry.task))
    if not (key := next(within, None) or _names_the_algorithm(entries)):
        return [(entries, used)]
    return [
        group
        for value in values_of(entries, key)
        for group in _split([e for e in entries if e.get(key) == value], keys, [*used, key])
    ]


def _names_the_algorithm(entries: list[Entry]) -> str | None:
    """The key that best tells the algorithms apart, if there are several."""

    def algorithm(entry: Entry) -> Hashable:
        return tuple(entry.get(key) for key in ALGORITHM)

    differing = [key for key in ALGORITHM if len(values_of(entries, key)) > 1]
    if not differing:
        return None
    experiments = values_of(entries, "experiment")
    named = len(experiments) > 1 and not varies_within(entries, "experiment", algorithm)
    return "experiment" if named else differing[0]
