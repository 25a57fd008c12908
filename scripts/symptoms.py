"""Redraws the figure of docs/troubleshooting.md. Run it from the repository's root."""

import tempfile
from collections import defaultdict
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

import dqn

STEPS = 100_000
RUNS = {
    "healthy: the defaults": [],
    "finds the goal late: exploration=epsilon_greedy": ["exploration=epsilon_greedy"],
    "never learns: lr=0.3 lr_schedule=1": ["lr=0.3", "lr_schedule=1"],
}
TAGS = ("eval/return", "learn/q", "value/overestimation", "learn/loss")
COLORS = ("#0072b2", "#e69f00", "#d55e00")


class Curves(dqn.Callback):
    def __init__(self) -> None:
        self.points: dict[str, list[tuple[int, float]]] = defaultdict(list)

    def on_log(self, run: Any, step: int, scalars: dict[str, float]) -> None:
        for tag, value in scalars.items():
            self.points[tag].append((step, value))


def main() -> None:
    figure = Figure((11, 3), dpi=90, layout="constrained")
    row = figure.subplots(1, len(TAGS))
    for color, (label, overrides) in zip(COLORS, RUNS.items(), strict=True):
        curves = Curves()
        with tempfile.TemporaryDirectory() as folder:
            dqn.train(
                "MountainCar-v0",
                overrides=overrides,
                total_steps=STEPS,
                callbacks=[curves],
                run_dir=folder,
            )
        for axes, tag in zip(row, TAGS, strict=True):
            axes.plot(*zip(*curves.points[tag], strict=True), color=color, label=label)
            axes.set(title=tag, xlabel="steps")
            axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    row[-1].set_yscale("log")
    figure.legend(*row[0].get_legend_handles_labels(), loc="outside lower center", ncols=len(RUNS))
    figure.savefig(Path("docs/images/symptoms.png"))


if __name__ == "__main__":
    main()
