"""The untuned `env=gym` default on many tasks, beside Stable-Baselines3's defaults."""

import argparse
import csv
import itertools
import json
import resource
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from filelock import FileLock

from benchmarks.race import ENVIRONMENT
from benchmarks.suite_tasks import TASKS, Task

SIDES = {"dqn": "dqn", "sb3_dqn": "SB3 DQN", "sb3_ppo": "SB3 PPO", "random": "random play"}
COLUMNS = ("task", "side", "seed", "steps", "score", "cpu_seconds")
# We are level when we trail the better peer by at most this share of its lead over random play.
# It was fixed before any score of ours was known.
LEVEL_MARGIN = 0.05

_ONE_THREAD = ENVIRONMENT | {"OMP_NUM_THREADS": "1", "MKL_NUM_THREADS": "1"}

Key = tuple[str, str, int, int]  # task, side, seed, steps


def add_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("suite")
    stored = Path(__file__).resolve().parents[2] / "docs/data/suite.csv"
    group.add_argument("--results", type=Path, default=stored, help="the CSV that is added to")
    group.add_argument("--sides", nargs="*", default=list(SIDES), choices=SIDES)
    group.add_argument("--tasks", nargs="+", default=list(TASKS), choices=TASKS, metavar="TASK")
    group.add_argument("--seed", nargs="+", type=int, default=[0], help="the seeds to run")
    group.add_argument("--again", action="store_true", help="also run what the CSV has already")


def suite(options: argparse.Namespace) -> None:
    budgets = {name: options.steps or TASKS[name].steps for name in options.tasks}
    failures = 0
    for seed, name, side in itertools.product(options.seed, options.tasks, options.sides):
        key = name, side, seed, budgets[name]
        if key in read(options.results) and not options.again:
            continue
        started = _children_cpu_seconds()
        try:
            if side == "dqn":
                score = _ours(TASKS[name], seed, budgets[name])
            else:
                score = _peer(side, name, seed, budgets[name], options.peer_python)
        except subprocess.CalledProcessError as error:
            print(f"{name}, {side}, seed {seed} failed:\n{error.stderr}", file=sys.stderr)
            failures += 1
            continue
        seconds = _children_cpu_seconds() - started
        append(options.results, key, score, seconds)
        print(f"{name}, {side}, seed {seed}: {score:,.2f} in {seconds:.0f} s", file=sys.stderr)
    print(table(read(options.results), budgets))
    if failures:
        sys.exit(f"{failures} of the runs failed.")


def _ours(task: Task, seed: int, steps: int) -> float:
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "dqn", "train", "env=gym", f"env.id={task.env_id}"]
        command += [f"total_steps={steps}", f"seed={seed}", f"eval.final_episodes={task.episodes}"]
        _output([*command, f"run_dir={folder}"], ENVIRONMENT)
        return json.loads(Path(folder, "summary.json").read_text())["eval_return_mean"]


def _peer(side: str, name: str, seed: int, steps: int, python: str) -> float:
    command = [python, "-m", "benchmarks.suite_peers", side, name, str(seed), str(steps)]
    return float(_output(command, _ONE_THREAD).splitlines()[-1])


def _output(command: list[str], variables: dict[str, str]) -> str:
    return subprocess.run(command, env=variables, check=True, capture_output=True, text=True).stdout


def _children_cpu_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def _lock(path: Path) -> FileLock:
    return FileLock(Path(tempfile.gettempdir(), f"dqn-{path.name}.lock"))


def read(path: Path) -> dict[Key, float]:
    """The scores in a results file. Of rows for the same run, the last one counts."""
    with _lock(path):
        lines = path.read_text().splitlines() if path.exists() else []
    return {
        (row["task"], row["side"], int(row["seed"]), int(row["steps"])): float(row["score"])
        for row in csv.DictReader(lines)
    }


def append(path: Path, key: Key, score: float, seconds: float) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with _lock(path), path.open("a", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        if not file.tell():
            writer.writerow(COLUMNS)
        writer.writerow([*key, f"{score:.6g}", f"{seconds:.1f}"])


def standing(means: dict[str, float]) -> str:
    """`ahead` of both peers, `level` with the better one, or `behind` it."""
    best = max(means["sb3_dqn"], means["sb3_ppo"])
    margin = LEVEL_MARGIN * max(best - means["random"], 0)
    if means["dqn"] > best + margin:
        return "ahead"
    return "level" if means["dqn"] >= best - margin else "behind"


def table(scores: dict[Key, float], budgets: dict[str, int]) -> str:
    """Markdown: each side's mean score on each task, over the seeds that it has run."""
    rows = [["task", "steps", *SIDES.values(), "seeds", "dqn is"]]
    rows.append(["---", *["---:"] * (len(SIDES) + 2), "---"])
    standings = []
    for name, steps in budgets.items():
        found = {
            side: [s for key, s in scores.items() if (*key[:2], key[3]) == (name, side, steps)]
            for side in SIDES
        }
        means = {side: statistics.mean(each) for side, each in found.items() if each}
        counts = [str(len(each)) for each in found.values()]
        standings.append(standing(means) if len(means) == len(SIDES) else "")
        rows.append(
            [
                f"{name} (held out)" if TASKS[name].held_out else name,
                f"{steps:,}",
                *(_number(means[side]) if side in means else "" for side in SIDES),
                counts[0] if len(set(counts)) == 1 else "/".join(counts),
                standings[-1],
            ]
        )
    good, judged = standings.count("ahead") + standings.count("level"), sum(map(bool, standings))
    lines = [f"| {' | '.join(row)} |" for row in rows]
    return "\n".join(
        [*lines, "", f"Level with or ahead of both peers on {good} of {judged} tasks."]
    )


def _number(value: float) -> str:
    return f"{value:,.{0 if abs(value) >= 100 else 1 if abs(value) >= 10 else 2}f}"
