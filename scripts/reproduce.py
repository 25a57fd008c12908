"""Trains the runs behind a study's scores in the docs, and writes their curves to docs/data.

    python scripts/reproduce.py STUDY [--games GAME...] [--seeds SEED...] [--agents AGENT...]

Run it from the repository's root. The runs are kept, and one that was stopped is resumed.
"""

import argparse
import csv
import itertools
import statistics
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

from filelock import FileLock
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from dqn.common.errors import UserError
from dqn.config.building.parts import build_env
from dqn.config.composing.compose import compose
from dqn.envs.builtin.atari import AtariEnv
from dqn.envs.builtin.minatar import GAMES as MINATAR
from dqn.envs.builtin.minatar import MinAtarEnv
from dqn.report.curves import combine_runs, plot_curve
from dqn.report.statistics import iqm_estimate
from dqn.runs.folder import RunFolder
from dqn.sweeps.folders import job_folder
from dqn.sweeps.job import train

COLORS = ["black", "#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9"]
# The values of `without`, and their labels in the figure.
INGREDIENTS = {
    "nothing": "Rainbow",
    "double": "no Double target",
    "dueling": "no dueling",
    "priorities": "no priorities",
    "multi_step": "no multi-step returns",
    "distribution": "no distribution",
    "noise": "no noisy layers",
}


class Study(NamedTuple):
    agents: dict[str, str]  # the overrides of each
    games: tuple[str, ...]
    seeds: int


STUDIES = {
    "der": Study({"der": "experiment=der"}, ("pong", "freeway", "boxing", "breakout"), 3),
    # Its target network is a copy from the step before, so `online` gives the same in fewer passes.
    "drq": Study({"drq": "experiment=drq target=online precision=auto"}, ("breakout", "boxing"), 3),
    "atari_cpu": Study(
        {"atari_cpu": "experiment=atari_cpu"}, ("pong", "breakout", "beam_rider"), 2
    ),
    "minatar": Study({"default": "env=minatar", "pqn": "env=minatar learner=pqn"}, MINATAR, 3),
    "ablation": Study(
        {name: f"experiment=rainbow_minatar without={name}" for name in INGREDIENTS},
        ("breakout", "asterix"),
        5,
    ),
}


class Point(NamedTuple):
    """One evaluation of one run, and a row of a study's file. A run's last is its score."""

    agent: str
    game: str
    seed: int
    step: int
    evaluation_return: float
    evaluation_episodes: int
    training_return: float | None  # the mean since the evaluation before, if an episode ended


Runs = dict[tuple[str, str, int], list[Point]]  # by agent, game and seed


def rows_of(file: Path) -> list[dict[str, str]]:
    with file.open(newline="", encoding="utf-8") as lines:
        return list(csv.DictReader(lines))


def curve(agent: str, game: str, seed: int, folder: Path) -> list[Point]:
    episodes = [
        (int(row["step"]), float(row["return"])) for row in rows_of(folder / "episodes.csv")
    ]
    points: list[Point] = []
    for row in rows_of(folder / "evaluations.csv"):
        since, step = points[-1].step if points else 0, int(row["step"])
        returns = [value for end, value in episodes if since < end <= step]
        training = round(statistics.mean(returns), 2) if returns else None
        evaluation = round(float(row["return_mean"]), 2), int(row["episodes"])
        points.append(Point(agent, game, seed, step, *evaluation, training))
    return points


def load(file: Path) -> Runs:
    runs: Runs = defaultdict(list)
    for row in rows_of(file) if file.exists() else []:
        agent, game, seed, step, evaluation, episodes, training = row.values()
        numbers = float(evaluation), int(episodes), float(training) if training else None
        runs[agent, game, int(seed)].append(Point(agent, game, int(seed), int(step), *numbers))
    return runs


def save(runs: Runs, file: Path) -> None:
    with file.open("w", newline="", encoding="utf-8") as lines:
        writer = csv.writer(lines, lineterminator="\n")
        writer.writerow(Point._fields)
        for key in sorted(runs):
            writer.writerows(runs[key])


def seeds_of(runs: Runs, agent: str, game: str) -> list[list[Point]]:
    return [runs[key] for key in sorted(runs) if key[:2] == (agent, game)]


def training_curve(run: list[Point]) -> tuple[list[int], list[float]]:
    returns = {p.step: p.training_return for p in run if p.training_return is not None}
    return list(returns), list(returns.values())


def table(runs: Runs) -> str:
    lines = ["| agent | game | each seed's score | mean ± standard deviation |", "|---" * 4 + "|"]
    for agent, game in sorted({key[:2] for key in runs}):
        scores = [points[-1].evaluation_return for points in seeds_of(runs, agent, game)]
        each = ", ".join(f"{score:.1f}" for score in scores)
        spread = f" ± {statistics.stdev(scores):.1f}" if len(scores) > 1 else ""
        lines.append(f"| {agent} | {game} | {each} | {statistics.mean(scores):.1f}{spread} |")
    return "\n".join(lines)


def draw_ablation(runs: Runs, file: Path) -> None:
    """For each game, the training curves above and the final scores below."""
    games = sorted({game for _, game, _ in runs})
    figure = Figure((4.6 * len(games), 5.4), dpi=100, layout="constrained")
    panels = figure.subplots(2, len(games), squeeze=False, height_ratios=(3, 2), sharey=False)
    labels = list(INGREDIENTS.values())
    for game, (curves, scores) in zip(games, panels.T, strict=True):
        for place, (agent, color) in enumerate(zip(INGREDIENTS, COLORS, strict=True)):
            if not (seeds := seeds_of(runs, agent, game)):
                continue
            series = [training_curve(run) for run in seeds]
            plot_curve(curves, combine_runs(series), color=color)
            finals = [run[-1].evaluation_return for run in seeds]
            scores.barh(place, iqm_estimate([finals]).value, color=color, alpha=0.45)
            scores.plot(finals, [place] * len(finals), ".", color=color)
        name = game.replace("_", " ").title()
        curves.set(title=f"MinAtar {name}", xlabel="steps", ylabel="training return")
        curves.xaxis.set_major_formatter(EngFormatter(sep=""))
        curves.grid(alpha=0.25)
        scores.set(xlabel="final score; a dot is a seed", ylim=(len(labels) - 0.5, -0.5))
        scores.set_yticks(range(len(labels)), labels)
    figure.savefig(file)


def spelt_as_in_files(game: str, study: Study) -> str:
    """`pong` for `Pong` or `ALE/Pong-v5`, so that one game never has two sets of rows."""
    overrides = next(iter(study.agents.values())).split()
    env = build_env(compose(*overrides, f"env.game={game}"))
    assert isinstance(env, AtariEnv | MinAtarEnv)
    return env.game


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("study", choices=STUDIES)
    parser.add_argument("--games", nargs="+", metavar="GAME", help="in place of the study's own")
    parser.add_argument("--seeds", nargs="+", type=int, metavar="SEED", help="likewise")
    parser.add_argument("--agents", nargs="+", metavar="AGENT", help="only these of the study's")
    parser.add_argument("--together", action="store_true", help="one run for all the seeds")
    parser.add_argument("--runs", type=Path, default=Path("runs/reproduce"), metavar="DIR")
    parser.add_argument("--docs", type=Path, default=Path("docs"), metavar="DIR")
    options = parser.parse_args(arguments)
    study, file = STUDIES[options.study], options.docs / "data" / f"{options.study}.csv"
    if unknown := set(options.agents or ()) - set(study.agents):
        parser.error(f"{options.study} has {', '.join(study.agents)}, but no {unknown.pop()!r}")
    if not file.parent.is_dir():
        parser.error(f"there is no folder {file.parent}. Run this from the repository's root.")
    seeds = options.seeds or list(range(study.seeds))
    count = len(seeds) if options.together else 1
    if options.together and seeds != list(range(seeds[0], seeds[0] + count)):
        parser.error("--together needs seeds that follow one another, such as 1 2 3.")
    try:
        games = [spelt_as_in_files(game, study) for game in options.games or study.games]
    except UserError as error:
        parser.error(str(error))
    agents = options.agents or study.agents
    for seed, game, agent in itertools.product(seeds[::count], games, agents):
        own = f"env.game={game}", f"seed={seed}", f"seeds={count}"
        settings = compose(*study.agents[agent].split(), *own)
        folder = job_folder(options.runs / options.study, f"{agent}_{game}_{seed}", settings)
        train(settings.changed(run_dir=str(folder)).model_dump())
        # Another process may be at work on other games of the study.
        with FileLock(options.runs / f"{options.study}.lock"):
            runs = load(file)
            for each, member in enumerate(RunFolder(folder).members(count), seed):
                runs[agent, game, each] = curve(agent, game, each, member.path)
            save(runs, file)
    print(table(runs))
    if options.study == "ablation":
        draw_ablation(runs, options.docs / "images" / "minatar_ablation.png")


if __name__ == "__main__":
    main()
