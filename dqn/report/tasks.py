"""What each run played: an env, under the rules that set it apart from others of its name."""

from collections import defaultdict
from typing import NamedTuple

from dqn.report.runs import StoredRun
from dqn.report.settings import changes_the_task, flatten

_ENV_PREFIXES = {"AtariEnv": "ALE", "MinAtarEnv": "MinAtar"}


class Task(NamedTuple):
    name: str
    atari_game: str | None = None
    protocol: str | None = None
    cap: int | None = None  # only where the task's runs had to be divided by it


def tasks_of(runs: list[StoredRun]) -> list[Task]:
    envs = [flatten(run.config["env"], "env.") for run in runs]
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
    names = [name + " (no env)" * (not run.has_env) for run, name in zip(runs, names, strict=True)]
    variants: dict[str, set[frozenset[tuple[str, str]]]] = defaultdict(set)
    rules = [
        frozenset(item for item in flatten(run.config).items() if changes_the_task(item[0]))
        for run in runs
    ]
    for name, rule in zip(names, rules, strict=True):
        variants[name].add(rule)
    tasks = []
    for name, env, rule in zip(names, envs, rules, strict=True):
        special = sorted(rule - frozenset.intersection(*variants[name]))
        detail = ", ".join(
            f"{key.removeprefix('env.').removeprefix('kwargs.')}={value}" for key, value in special
        )
        # Not env.game, which is as it was typed: `MsPacman` or `ALE/MsPacman-v5`.
        game = name.removeprefix("ALE/") if _env_class(env) == "AtariEnv" else None
        tasks.append(Task(f"{name} ({detail})" if detail else name, game, env.get("env.protocol")))
    return tasks


def divided_by_cap(runs: list[StoredRun], tasks: list[Task]) -> dict[StoredRun, Task]:
    """The task of each run, made several where episodes were cut off at different lengths.

    A run with no episode cut off would have scored the same under any longer cap, so it joins
    the shortest such one.
    """
    divided = {}
    for task in set(tasks):
        members = [run for run, own in zip(runs, tasks, strict=True) if own == task]
        cuts = {run.cap for run in members if run.cut_off}
        caps = {run: min((cut for cut in cuts if cut >= run.cap), default=None) for run in members}
        several = len(set(caps.values())) > 1
        for run, cap in caps.items():
            name = f"{task.name}, cut at {cap:,} steps" if cap else f"{task.name}, uncut"
            divided[run] = task._replace(name=name, cap=cap) if several else task
    return divided


def _env_class(env: dict[str, str]) -> str:
    return env.get("env._target_", "env").rpartition(".")[2]


def _env_name(env: dict[str, str]) -> str:
    kind = _env_class(env)
    if kind == "NoEnv":
        return "logged data"
    if "env.game" in env:
        return f"{_ENV_PREFIXES.get(kind, kind)}/{env['env.game']}"
    return env.get("env.id", kind)
