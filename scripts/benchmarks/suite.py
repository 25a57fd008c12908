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
    group.add_argument("--overrides", nargs="*", default=[], help="for dqn; use other --results")
    group.add_argument("--again", action="store_true", help="also run what the CSV has already")


def suite(options: argparse.Namespace) -> None:
    budgets = {name: options.steps or TASKS[name].steps for name in options.tasks}
    failures = 0
    for name, side in itertools.product(options.tasks, options.sides):
        steps, known = budgets[name], {} if options.again else read(options.results)
        missing = [seed for seed in options.seed if (name, side, seed, steps) not in known]
        for seeds in _groups(missing, together=side == "dqn"):
            started = _children_cpu_seconds()
            try:
                if side == "dqn":
                    scores = _ours(TASKS[name], seeds, steps, options.overrides)
                else:
                    scores = [_peer(side, name, seeds[0], steps, options.peer_python)]
            except subprocess.CalledProcessError as error:
                print(f"{name}, {side}, seeds {seeds} failed:\n{error.stderr}", file=sys.stderr)
                failures += 1
                continue
            seconds = (_children_cpu_seconds() - started) / len(seeds)
            for seed, score in zip(seeds, scores, strict=True):
                append(options.results, (name, side, seed, steps), score, seconds)
                line = f"{name}, {side}, seed {seed}: {score:,.3f} in {seconds:.0f} s"
                print(line, file=sys.stderr)
    print(table(read(options.results), budgets))
    if failures:
        sys.exit(f"{failures} of the runs failed.")


def _groups(seeds: list[int], together: bool) -> list[list[int]]:
    """The seeds of each process. Ours train `together` if they follow each other."""
    in_a_row = seeds and seeds == list(range(seeds[0], seeds[0] + len(seeds)))
    return [seeds] if together and in_a_row else [[seed] for seed in seeds]


def _ours(task: Task, seeds: list[int], steps: int, overrides: list[str]) -> list[float]:
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "dqn", "train", "env=gym", f"env.id={task.env_id}"]
        command += [f"total_steps={steps}", f"seed={seeds[0]}", f"seeds={len(seeds)}"]
        # Only the final weights are scored, so evaluations on the way would be wasted.
        command += ["eval.every=0", f"eval.final_episodes={task.episodes}", *overrides]
        _output([*command, f"run_dir={folder}"], ENVIRONMENT)
        members = [f"seed_{index}" for index in range(len(seeds))] if len(seeds) > 1 else ["."]
        files = (Path(folder, member, "summary.json") for member in members)
        return [json.loads(file.read_text())["eval_return_mean"] for file in files]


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
    """Markdown: the mean and standard deviation of each side's seeds on each task."""
    rows = [["task", "steps", *SIDES.values(), "tuned", "seeds", "dqn is"]]
    rows.append(["---", *["---:"] * (len(SIDES) + 3), "---"])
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
                *(_with_spread(found[side]) for side in SIDES),
                "" if (tuned := TASKS[name].tuned) is None else f"{tuned:g}",
                counts[0] if len(set(counts)) == 1 else "/".join(counts),
                standings[-1],
            ]
        )
    good, judged = standings.count("ahead") + standings.count("level"), sum(map(bool, standings))
    lines = [f"| {' | '.join(row)} |" for row in rows]
    return "\n".join(
        [*lines, "", f"Level with or ahead of both peers on {good} of {judged} tasks."]
    )


def _with_spread(scores: list[float]) -> str:
    if not scores:
        return ""
    size = abs(mean := statistics.mean(scores))
    digits = 0 if size >= 1000 else 1 if size >= 10 else 2 if size >= 1 else 3
    spread = [statistics.stdev(scores)] if len(scores) > 1 else []
    return " ± ".join(f"{value:,.{digits}f}" for value in (mean, *spread))
