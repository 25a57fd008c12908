"""`memory=gru` on tasks that need it, beside no memory and sb3-contrib's RecurrentPPO.

From scripts/, `python -m benchmarks.memory TASK SIDE SEED` repeats one run of the stored results.
With no arguments it only prints and draws them again.
"""

import contextlib
import itertools
import json
import math
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from filelock import FileLock

from benchmarks.memory_tasks import TASKS
from benchmarks.race import ENVIRONMENT

_DOCS = Path(__file__).resolve().parents[2] / "docs"
RESULTS, PLOT = _DOCS / "data/memory.json", _DOCS / "images/memory.png"
SIDES = {"gru": "memory=gru", "none": "memory=none", "ppo": "RecurrentPPO"}
_SEEDS = 5  # of memory=gru; the others have one
_PEER_SECONDS = 180
_ONE_THREAD = ENVIRONMENT | {"OMP_NUM_THREADS": "1"}

Curve = list[list[float]]  # for each evaluation: steps, CPU seconds and the mean return


def memory(options: Any) -> None:
    for task, side in itertools.product(TASKS, SIDES):
        for seed in range(_SEEDS if side == "gru" else 1):
            command = [sys.executable, "-m", "benchmarks.memory", task, side, str(seed)]
            subprocess.run(command, env=_ONE_THREAD, check=True)
    report()


def _ours(task: str, side: str, seed: int) -> Curve:
    import dqn

    curve: Curve = []

    class Timer(dqn.Callback):
        def on_evaluation(self, run: Any, evaluation: Any) -> None:
            point = evaluation.step, time.process_time() - started, evaluation.return_mean
            curve.append([round(number, 3) for number in point])

    train, protocol = dqn.train, {"every": "5%", "episodes": 20, "final_episodes": 100}
    keys: Any = {"memory": side, "seed": seed, "eval": protocol, "threads": 1, "device": "cpu"}
    started = time.process_time()  # after the imports, as for the peer
    with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(sys.stderr):
        train(TASKS[task][0], callbacks=[Timer()], run_dir=folder, **keys)
    return curve


def _peer(task: str, seed: int) -> Curve:
    command = [sys.executable, "-m", "benchmarks.memory_peer", task, str(seed), str(_PEER_SECONDS)]
    text = subprocess.run(command, env=_ONE_THREAD, check=True, stdout=subprocess.PIPE).stdout
    return [list(map(float, line.split())) for line in text.splitlines()]


def store(name: str, curve: Curve) -> None:
    with FileLock(Path(tempfile.gettempdir(), "dqn-memory.lock")):
        results = (json.loads(RESULTS.read_text()) if RESULTS.exists() else {}) | {name: curve}
        lines = [f"{json.dumps(key)}: {json.dumps(results[key])}" for key in sorted(results)]
        RESULTS.write_text("{\n" + ",\n".join(lines) + "\n}\n")


def _time_to(goal: float, curves: list[Curve]) -> str:
    """The CPU time until an evaluation first reached `goal`: the median over seeds."""
    if not curves:
        return "not run"
    times = [next((at for _, at, score in curve if score >= goal), math.inf) for curve in curves]
    if (median := statistics.median(times)) < math.inf:
        return f"{median:.0f} s"
    return f"over {curves[0][-1][1]:.0f} s (best {max(score for *_, score in curves[0]):.2f})"


def report() -> None:
    from matplotlib.figure import Figure

    results = json.loads(RESULTS.read_text())
    titles = "task", "goal", "memory=gru", "memory=none", "whole run", "to the goal", SIDES["ppo"]
    print("|", " | ".join(titles), "|\n" + "|---" * len(titles) + "|")
    figure = Figure(figsize=(11, 2.7), layout="constrained")
    for axes, (task, (_, goal)) in zip(figure.subplots(1, len(TASKS)), TASKS.items(), strict=True):
        ours, none, peer = sides = [
            [curve for name, curve in results.items() if name.split()[:2] == [task, side]]
            for side in SIDES
        ]
        finals = [", ".join(f"{curve[-1][2]:.2f}" for curve in each) for each in (ours, none)]
        whole = f"{statistics.median(curve[-1][1] for curve in ours):.0f} s"
        times = whole, _time_to(goal, ours), _time_to(goal, peer)
        print("|", " | ".join([task, str(goal), *finals, *times]), "|")
        for color, (label, curves) in enumerate(zip(SIDES.values(), sides, strict=True)):
            for index, curve in enumerate(curves):
                steps, _, scores = zip(*curve, strict=True)
                style: Any = {"color": f"C{color}", "lw": 1, "label": None if index else label}
                axes.plot([step / 1000 for step in steps], scores, **style)
        axes.axhline(goal, color="grey", lw=0.8, ls=":")
        axes.set(title=task, xlabel="thousands of steps")
    figure.axes[0].set_ylabel("return")
    handles, labels = figure.axes[0].get_legend_handles_labels()
    figure.legend(handles, labels, loc="outside right center", frameon=False)
    figure.savefig(PLOT, dpi=90)


if __name__ == "__main__":
    if len(sys.argv) == 1:
        report()
    else:
        task, side, seed = sys.argv[1], sys.argv[2], int(sys.argv[3])
        curve = _peer(task, seed) if side == "ppo" else _ours(task, side, seed)
        store(f"{task} {side} {seed}", curve)
