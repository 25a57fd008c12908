"""Runs with their tasks and settings, and the ways in which a setting varies among them."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from typing import Any, NamedTuple

from dqn.report.runs import StoredRun
from dqn.report.tasks import Task

UNSET = "unset"
# These say which algorithm an agent is. The other settings may be tuned for each task.
ALGORITHM = ("learner", "head", "target", "replay", "exploration", "dueling", "augmentation")


class Entry(NamedTuple):
    run: StoredRun
    task: Task
    settings: dict[str, str]

    def get(self, key: str) -> str:
        return self.settings.get(key, UNSET)


Group = tuple[list[Entry], list[str]]  # one agent's runs, and the keys that set them apart


def partition(entries: Iterable[Entry], by: Callable[[Entry], Hashable]) -> dict[Any, list[Entry]]:
    parts = defaultdict(list)
    for entry in entries:
        parts[by(entry)].append(entry)
    return dict(parts)


def _natural_order(value: str) -> tuple[float, str]:
    try:
        return float(value), value
    except ValueError:
        return float("inf"), value


def values_of(entries: list[Entry], key: str) -> list[str]:
    return sorted({entry.get(key) for entry in entries}, key=_natural_order)


def varies_within(entries: list[Entry], key: str, by: Callable[[Entry], Hashable]) -> bool:
    return any(len(values_of(part, key)) > 1 for part in partition(entries, by).values())
