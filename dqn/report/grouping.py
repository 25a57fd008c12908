"""Sorting runs into tasks (what was played) and agents (who played), from their configs."""

import re
import zlib
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

from dqn.report.runs import Run

UNSET = "unset"
BASELINE = "baseline"
_MOST_PARTS = 3  # of a label that is given in full
_NO_EFFECT_ON_LEARNING = {
    "format_version",
    "seed",
    "seeds",
    "run_dir",
    "device",
    "threads",
    "checkpoint_every",
    "log_every",
    "cuda_graphs",
    "deterministic",
    "env.threads",
    "env.workers",
    "eval.clip_steps",
}
# These say which algorithm an agent is. The other settings may be tuned for each task.
_ALGORITHM = ("learner", "head", "target", "replay", "exploration", "dueling", "augmentation")
_NAMES_THE_ENV = {"env", "env._target_", "env.id", "env.game", "env.file"}
_ENV_PREFIXES = {"AtariEnv": "ALE", "MinAtarEnv": "MinAtar"}


class Task(NamedTuple):
    name: str
    atari_game: str | None = None
    protocol: str | None = None


@dataclass(frozen=True, eq=False)
class Agent:
    """Runs that differ only in seed, task, and what follows from the task."""

    label: str
    runs: dict[Task, list[Run]]
    # The settings that are not the same in the whole report, with the values this agent has.
    settings: dict[str, list[str]]


class _Entry(NamedTuple):
    run: Run
    task: Task
    settings: dict[str, str]

    def get(self, key: str) -> str:
        return self.settings.get(key, UNSET)


def group_runs(runs: list[Run]) -> list[Agent]:
    entries = [
        _Entry(run, task, _agent_settings(run.config))
        for run, task in zip(runs, _tasks(runs), strict=True)
    ]
    all_keys = {key for entry in entries for key in entry.settings}
    differing = sorted(key for key in all_keys if len(_values(entries, key)) > 1)
    keys = sorted(differing, key=lambda key: _precedence(entries, key))
    groups = _split(entries, keys, [])
    agents = [
        Agent(
            label,
            {
                task: [entry.run for entry in same_task]
                for task, same_task in _partition(members, lambda entry: entry.task).items()
            },
            {key: _values(members, key) for key in differing},
        )
        for label, (members, _) in zip(_labels(entries, keys, groups), groups, strict=True)
    ]
    return sorted(agents, key=lambda agent: agent.label != BASELINE)


def _flatten(node: dict[Any, Any], prefix: str = "") -> dict[str, str]:
    flat: dict[str, str] = {}
    for key, value in node.items():
        if f"{prefix}{key}" == "env.data":  # a whole MDP
            flat["env.data"] = f"{zlib.crc32(str(value).encode()):08x}"
        elif isinstance(value, dict):
            flat |= _flatten(value, f"{prefix}{key}.")
        elif value is None or isinstance(value, bool):
            flat[f"{prefix}{key}"] = "null" if value is None else str(value).lower()
        else:
            whole = isinstance(value, float) and value.is_integer()  # 1e5 is 100000
            flat[f"{prefix}{key}"] = str(int(value) if whole else value)
    return flat


def _changes_the_task(key: str) -> bool:
    return key in ("env.protocol", "env.data") or key.startswith("env.kwargs")


def _agent_settings(config: dict[str, Any]) -> dict[str, str]:
    """Dotted keys, where a component's own key holds the name of its option: head=scalar."""
    own = {key: value for key, value in config.items() if key != "choices"}
    settings = _flatten(own) | _flatten(config.get("choices", {}))
    return {
        key: value
        for key, value in settings.items()
        if key not in _NO_EFFECT_ON_LEARNING | _NAMES_THE_ENV
        and not _changes_the_task(key)
        and not key.startswith("hydra")
    }


def _tasks(runs: list[Run]) -> list[Task]:
    envs = [_flatten(run.config["env"], "env.") for run in runs]
    # A run killed before its first summary borrows the name from a run on the same env.
    recorded = {
        frozenset(env.items()): run.env_name
        for run, env in zip(runs, envs, strict=True)
        if run.env_name
    }
    names = [
        run.env_name or recorded.get(frozenset(env.items())) or _env_name(env)
        for run, env in zip(runs, envs, strict=True)
    ]
    variants: dict[str, set[frozenset[tuple[str, str]]]] = defaultdict(set)
    rules = [frozenset(item for item in env.items() if _changes_the_task(item[0])) for env in envs]
    for name, rule in zip(names, rules, strict=True):
        variants[name].add(rule)
    tasks = []
    for name, env, rule in zip(names, envs, rules, strict=True):
        special = sorted(rule - frozenset.intersection(*variants[name]))
        detail = ", ".join(
            f"{key.removeprefix('env.').removeprefix('kwargs.')}={value}" for key, value in special
        )
        game = env.get("env.game") if _env_class(env) == "AtariEnv" else None
        tasks.append(Task(f"{name} ({detail})" if detail else name, game, env.get("env.protocol")))
    return tasks


def _env_class(env: dict[str, str]) -> str:
    return env.get("env._target_", "env").rpartition(".")[2]


def _env_name(env: dict[str, str]) -> str:
    kind = _env_class(env)
    if "env.game" in env:
        return f"{_ENV_PREFIXES.get(kind, kind)}/{env['env.game']}"
    return env.get("env.id", kind)


def _partition(
    entries: Iterable[_Entry], by: Callable[[_Entry], Hashable]
) -> dict[Any, list[_Entry]]:
    parts = defaultdict(list)
    for entry in entries:
        parts[by(entry)].append(entry)
    return dict(parts)


def _natural_order(value: str) -> tuple[float, str]:
    try:
        return float(value), value
    except ValueError:
        return float("inf"), value


def _values(entries: list[_Entry], key: str) -> list[str]:
    return sorted({entry.get(key) for entry in entries}, key=_natural_order)


def _varies_within(entries: list[_Entry], key: str, by: Callable[[_Entry], Hashable]) -> bool:
    return any(len(_values(part, key)) > 1 for part in _partition(entries, by).values())


def _precedence(entries: list[_Entry], key: str) -> tuple[bool, bool, bool, bool, int]:
    """Causes come before their effects, and keys whose values carry across tasks before others."""
    parts = _partition(entries, lambda entry: entry.get(key)).values()
    carries = any(len({entry.task for entry in part}) > 1 for part in parts)
    is_choice = any(key in entry.run.config.get("choices", {}) for entry in entries)
    return not carries, key != "experiment", key != "learner", not is_choice, key.count(".")


_Group = tuple[list[_Entry], list[str]]


def _split(entries: list[_Entry], keys: list[str], used: list[str]) -> list[_Group]:
    """Divide until runs on one task agree in everything; gives each part and the keys it took.

    Across tasks only the algorithm divides, so per-env tuning leaves an agent whole.
    """
    within = (key for key in keys if _varies_within(entries, key, lambda entry: entry.task))
    if not (key := next(within, None) or _names_the_algorithm(entries)):
        return [(entries, used)]
    return [
        group
        for value in _values(entries, key)
        for group in _split([e for e in entries if e.get(key) == value], keys, [*used, key])
    ]


def _names_the_algorithm(entries: list[_Entry]) -> str | None:
    """The key that best tells the algorithms apart, if there are several."""

    def algorithm(entry: _Entry) -> Hashable:
        return tuple(entry.get(key) for key in _ALGORITHM)

    differing = [key for key in _ALGORITHM if len(_values(entries, key)) > 1]
    if not differing:
        return None
    experiments = _values(entries, "experiment")
    named = len(experiments) > 1 and not _varies_within(entries, "experiment", algorithm)
    return "experiment" if named else differing[0]


def _varies_freely(entries: list[_Entry], key: str) -> bool:
    """Whether the key differs even where all that could have set it agrees."""
    causes = sorted({"experiment", "learner", key.partition(".")[0]} - {key})
    return key != "experiment" and _varies_within(
        entries,
        key,
        lambda entry: (key in _ALGORITHM or entry.task, *map(entry.get, causes)),
    )


def _labels(entries: list[_Entry], keys: list[str], groups: list[_Group]) -> list[str]:
    if len(groups) == 1:
        experiment, *others = _values(entries, "experiment")
        return ["all runs" if others or experiment in ("null", UNSET) else experiment]
    # Two keys changed together are both named, or the label would credit the wrong one.
    free = {key for key in keys if _varies_freely(entries, key)}
    descriptions = []
    for members, used in groups:
        values = {key: _values(members, key) for key in keys if key in used or key in free}
        descriptions.append(
            [
                f"{key}={value}"
                for key, (value, *others) in values.items()
                if key in used or not (others or value == UNSET)
            ]
        )
    if max(map(len, descriptions)) > 2:
        # In an ablation, name what each agent changes, not the many things it keeps.
        counts = Counter(part for parts in descriptions for part in parts)
        short = [[p for p in parts if counts[p] <= len(groups) / 2] for parts in descriptions]
        if len(set(map(tuple, short))) == len(groups):
            descriptions = short
    labels = [_abridged(parts, descriptions) or BASELINE for parts in descriptions]
    # A search leaves values such as 0.0012520653814999472.
    rounded = [re.sub(r"\d\.\d{9,}(e-?\d+)?", lambda m: f"{float(m[0]):.4g}", x) for x in labels]
    return rounded if len(set(rounded)) == len(labels) else labels


def _abridged(parts: list[str], everyone: list[list[str]]) -> str:
    """A long description keeps its first part, and those that set it apart from the others."""
    if len(parts) <= _MOST_PARTS:
        return ", ".join(parts)
    kept = {parts[0]}
    rivals = [set(other) for other in everyone if parts[0] in other and set(parts) - set(other)]
    while rivals:
        kept.add(best := min(parts, key=lambda part: sum(part in rival for rival in rivals)))
        rivals = [rival for rival in rivals if best in rival]
    rest = f" +{len(parts) - len(kept)} more" if len(kept) < len(parts) else ""
    return ", ".join(part for part in parts if part in kept) + rest
