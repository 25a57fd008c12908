"""Learning from logged data: against exact values, against d3rlpy, and from demonstrations.

Runs are kept in runs/offline_benchmark, and one that is there is not made again. Times are
CPU seconds of a whole process on one thread. Other packages are imported only when they are used.
"""

import argparse
import contextlib
import io
import json
import multiprocessing
import shutil
import statistics
import subprocess
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

FOLDER = Path("runs/offline_benchmark")
_EPISODES = 20


def _kept(name: str, make: Callable[[Path], Any]) -> Any:
    """What `make` gives, which gets a folder's name to train into."""
    if not (file := FOLDER / f"{name}.json").exists():
        FOLDER.mkdir(parents=True, exist_ok=True)
        shutil.rmtree(FOLDER / name, ignore_errors=True)  # of a try that was interrupted
        with contextlib.redirect_stdout(io.StringIO()):
            file.write_text(json.dumps(make(FOLDER / name)))
    return json.loads(file.read_text())


def offline_mdp(options: argparse.Namespace) -> None:
    import numpy as np

    import dqn
    from benchmarks import offline_mdp as lake

    steps = options.steps or 400_000  # of each log

    def short(steps: int, gamma: float) -> dqn.Run:
        """A policy that is not the best, since it trained briefly or looks less far ahead."""
        if not (folder := FOLDER / f"lake_online_{steps}").exists():
            dqn.train(lake.ENV, learner="tabular", total_steps=steps, gamma=gamma, run_dir=folder)
        return dqn.Run(folder)

    def others() -> list[dqn.Run]:
        return [short(5_000, lake.GAMMA), short(10_000, 0.5)]

    def one(seed: int, folder: Path) -> dict[str, Any]:
        data = lake.log(seed, steps)
        learnt = lake.trained(data, folder, seed)
        # With this much data a table is the best clone, so none is trained.
        cloned = np.zeros(lake.MODEL.num_states, int)
        commonest = data.groupby("state")["action"].agg(lambda column: column.mode()[0])
        cloned[commonest.index] = commonest
        estimates = [
            (
                dqn.estimate(run, data, gamma=lake.GAMMA, seed=seed).as_dict(),
                lake.value(lake.actions_of(run)),
            )
            for run in (learnt, *others())
        ]
        return {"cloned": lake.value(cloned), "estimates": estimates}

    best, logging = lake.OPTIMAL.start_value, lake.value(lake.LOGGING)
    print(f"{lake.ENV}: the best policy has {best:.4f}, and the logging policy {logging:.4f}")
    for seed in range(options.seeds):
        found = _kept(f"lake_{steps}_{seed}", partial(one, seed))
        values = found["estimates"][0][1], found["cloned"]
        ours, cloned = ((best - value) / (best - logging) for value in values)
        print(f"seed {seed}: regret {ours:.0%} of the logging policy's, and cloning's {cloned:.0%}")
        data, runs = lake.log(seed, steps), [dqn.Run(FOLDER / f"lake_{steps}_{seed}"), *others()]
        for (estimate, exact), run in zip(found["estimates"], runs, strict=True):
            counted = lake.counted_value(data, lake.actions_of(run))
            value, low, high = (estimate[key] for key in ("start_value", "low", "high"))
            print(
                f"  exact {exact:.4f}, estimated {value:.4f} ({value / exact - 1:+.1%}), "
                f"{'within' if low <= exact <= high else 'outside'} {low:.4f} to {high:.4f}; "
                f"the counts give {counted:.4f} ({counted / exact - 1:+.1%})"
            )


def _timed_run(data: Path, env: str, seed: int, folder: Path) -> dict[str, float]:
    """As for the peer, the time runs from the start of the process to the end of training."""
    import dqn

    class Stopwatch(dqn.Callback):
        def on_training_end(self, run: Any) -> None:
            self.seconds = time.process_time()

    keys: dict[str, Any] = {
        "data": data,
        "seed": seed,
        "threads": 1,
        "callbacks": [watch := Stopwatch()],
    }
    keys |= {"eval": {"every": 0, "final_episodes": _EPISODES}, "run_dir": folder}
    with contextlib.redirect_stdout(io.StringIO()):
        summary = dqn.train(env, experiment="offline", **keys).summary
    score, updates = summary["eval_return_mean"], summary["updates"]
    return {"score": score, "cpu_seconds": watch.seconds, "updates": updates}


def offline_peer(options: argparse.Namespace) -> None:
    """`--peer-python` must have d3rlpy, pandas and Box2D."""
    from benchmarks import offline_logs as logs

    def ours(*arguments: Any) -> dict[str, float]:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            return pool.submit(_timed_run, *arguments).result()

    def theirs(data: Path, env: str, updates: int, seed: int, folder: Path) -> Any:
        script = Path(__file__).with_name("offline_peer.py")
        command = [options.peer_python, script, *map(str, (data, env, updates, seed, _EPISODES))]
        return json.loads(subprocess.check_output(command, text=True).splitlines()[-1])

    for task, (env, _, _) in logs.TASKS.items():
        FOLDER.mkdir(parents=True, exist_ok=True)
        data = logs.mixed(FOLDER, task)
        sides: dict[str, list[dict[str, float]]] = {"dqn": [], "d3rlpy": []}
        for seed in range(options.seeds):
            sides["dqn"].append(own := _kept(f"{task}_{seed}", partial(ours, data, env, seed)))
            peer = partial(theirs, data, env, own["updates"], seed)
            sides["d3rlpy"].append(_kept(f"{task}_peer_{seed}", peer))
        for side, results in sides.items():
            scores = ", ".join(f"{each['score']:.0f}" for each in results)
            seconds = statistics.median(each["cpu_seconds"] for each in results)
            print(f"{env}, {own['updates']:,} updates, {side}: {scores} in {seconds:.1f} s")


def offline_narrow(options: argparse.Namespace) -> None:
    """Writes docs/images/offline.png."""
    from matplotlib.figure import Figure
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    import dqn
    from benchmarks import offline_logs as logs

    FOLDER.mkdir(parents=True, exist_ok=True)
    data = logs.recorded(FOLDER, "lunar_lander", "good", 0.0, 20)

    def curves(option: str, folder: Path) -> dict[str, Any]:
        keys: dict[str, Any] = {
            "offline": option,
            "data": data,
            "eval": {"episodes": 5, "every": 40_000},
        }
        dqn.train("LunarLander-v3", experiment="offline", run_dir=folder, **keys)
        events = EventAccumulator(str(folder)).Reload()
        tags = "value/predicted", "value/obtained", "eval/return"
        return {tag: [(point.step, point.value) for point in events.Scalars(tag)] for tag in tags}

    figure = Figure(figsize=(9, 3.4), layout="constrained")
    values, returns = figure.subplots(1, 2)
    for option, name, color in (("none", "plain DQN", "C3"), ("cql", "experiment=offline", "C0")):
        found = _kept(f"narrow_{option}", partial(curves, option))
        print(name, {tag: round(points[-1][1], 1) for tag, points in found.items()})
        for kind, line in (("predicted", "-"), ("obtained", ":")):
            points = zip(*found[f"value/{kind}"], strict=True)
            values.plot(*points, line, color=color, label=f"{name}, {kind}")
        returns.plot(*zip(*found["eval/return"], strict=True), color=color, label=name)
    values.margins(y=0.3)  # room for the legend
    for axes, title in ((values, "discounted value"), (returns, "return")):
        axes.set(xlabel="steps", title=title)
        axes.locator_params(axis="x", nbins=4)
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(alpha=0.3)
        axes.legend(frameon=False, fontsize=8)
    figure.savefig(Path(__file__).parents[2] / "docs/images/offline.png", dpi=110)


def demonstrations(options: argparse.Namespace) -> None:
    import dqn
    from benchmarks.offline_door_key import demonstrate, door_key

    def score(seed: int, shown: bool, folder: Path) -> tuple[float, float]:
        keys: dict[str, Any] = {"seed": seed, "run_dir": folder, "eval": {"every": 0}}
        if shown:
            folder.with_suffix(".parquet").unlink(missing_ok=True)
            demonstrate(data := folder.with_suffix(".parquet"), 20, seed)
            keys |= {"experiment": "demonstrations", "data": data}
        returns = dqn.evaluate(dqn.train(door_key, **keys).policy, door_key, 50)
        return float(returns.mean()), float((returns > 0).mean())

    for name, seeds in (("demonstrations", options.seeds), ("default", 1)):
        for seed in range(seeds):
            make = partial(score, seed, name != "default")
            mean, share = _kept(f"door_key_{name}_{seed}", make)
            print(f"DoorKey-8x8, {name}, seed {seed}: return {mean:.2f}, goal reached {share:.0%}")
