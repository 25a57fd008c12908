"""Measures dqn against its peers and against the hardware's limits. Run it on an idle machine.

parts:
  speed   steps/s on the same work as the peers, and the limits on Pong
  replay  what priorities and a large replay cost
  score   wall time of whole CartPole runs, ours against the SB3 zoo's
  atari   steps/s of every Atari preset (for a GPU)
  pong, breakout, der   scores against wall time (for a GPU)
"""

import argparse
import csv
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

PEERS = {"sb3": "stable_baselines3", "tianshou": "tianshou", "torchrl": "torchrl"}
ENV_COUNTS = {"cartpole": [1, 16, 64], "pong": [1, 16]}
ATARI_PRESETS = (
    *("dqn", "double_dqn", "prioritized_dqn", "dueling_dqn", "c51", "qr_dqn", "iqn", "rainbow"),
    *("munchausen_dqn", "pqn", "btr", "der", "drq", "atari_cpu", "atari_fast"),
)


def measure(kind: str, python: str = sys.executable, **arguments: Any) -> dict[str, Any]:
    command = [python, "-m", "benchmarks.measure", kind, json.dumps(arguments)]
    paths = [str(Path(__file__).resolve().parent), *filter(None, [os.environ.get("PYTHONPATH")])]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(paths)}
    done = subprocess.run(command, capture_output=True, text=True, env=environment)
    if done.returncode:
        sys.exit(f"{arguments} failed:\n{done.stderr}")
    return json.loads(done.stdout.splitlines()[-1])


def show(name: str, result: dict[str, Any], ours: float | None = None) -> float:
    """Print a row, and return its median."""
    speeds = result["speeds"]
    median = statistics.median(speeds)
    row = f"  {name:<26}{median:>8,.0f} steps/s ({min(speeds):,.0f} to {max(speeds):,.0f})"
    if "envs" in result:
        row += f", envs={result['envs']}, threads={result['threads']}"
        row += f", peak {result['peak'] / 1e6:,.0f} MB"
    print(row + (f"; we make {ours / median:.2f}x" if ours else ""), flush=True)
    return median


def train(*overrides: str) -> tuple[float, dict[str, Any], list[dict[str, str]]]:
    """A whole `dqn train` process: its seconds, its summary and its evaluations."""
    with tempfile.TemporaryDirectory() as folder:
        started = time.perf_counter()
        command = [sys.executable, "-m", "dqn", "train", f"run_dir={folder}", *overrides]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        seconds = time.perf_counter() - started
        summary = json.loads(Path(folder, "summary.json").read_text())
        table = Path(folder, "evaluations.csv").read_text()
    return seconds, summary, list(csv.DictReader(table.splitlines()))


def speed(options: argparse.Namespace) -> None:
    peers = []
    for peer in options.peers:
        probe = f"import importlib.util as u; exit(u.find_spec({PEERS[peer]!r}) is None)"
        if subprocess.run([options.peer_python, "-c", probe]).returncode:
            print(f"{peer} is not installed, so it is left out. See docs/results.md.")
        else:
            peers.append(peer)
    for work in options.works:
        print(f"{work} on {options.device}, a batch of 32 every 4 steps")
        same = {"work": work, "device": options.device, "seconds": options.seconds}
        counts = ENV_COUNTS[work]
        ours = show("dqn", measure("side", name="dqn", envs=counts, **same))
        for peer in peers:
            show(peer, measure("side", options.peer_python, name=peer, envs=counts, **same), ours)
        if work == "pong":
            if "sb3" in peers and options.device != "cpu":
                shipped = measure("side", options.peer_python, name="sb3", envs=[1], **same)
                show("sb3 as it ships", shipped, ours)
            emulator = show("emulator", measure("side", name="emulator", envs=[64], **same))
            for name in ("gradient_step", "gradient_step_and_target"):
                limit = show(name, measure("side", name=name, envs=[1], **same))
                # On a CPU the two share the cores; a GPU works beside the emulator.
                on_cpu = options.device == "cpu"
                both = 1 / (1 / emulator + 1 / limit) if on_cpu else min(emulator, limit)
                print(f"    with the emulator it allows {both:,.0f}; we reach {ours / both:.0%}")


def replay(options: argparse.Namespace) -> None:
    samplers = [f"replay={name}" for name in ("uniform", "prioritized", "rank")]
    print("pong, the same work")
    same = {"work": "pong", "device": options.device, "envs": [16], "seconds": options.seconds}
    for sampler in samplers:
        show(sampler, measure("side", name=sampler, **same))
    print("the default CartPole agent, with a full replay")
    for sampler in samplers:
        medians = []
        for capacity in (10**5, 10**6):
            overrides = [sampler, f"replay.capacity={capacity}", f"warmup_steps={capacity}"]
            overrides += [f"device={options.device}", "total_steps=1e9"]
            result = measure(
                "preset", overrides=overrides, skip=capacity + 2000, seconds=options.seconds
            )
            medians.append(show(f"{sampler} {capacity:,}", result))
        print(f"    time per step grows by {medians[0] / medians[1] - 1:.0%}")


def score(options: argparse.Namespace) -> None:
    ours, theirs = [], []
    for seed in range(options.seeds):
        seconds, summary, _ = train(f"seed={seed}", "device=cpu")
        ours.append(seconds)
        print(f"  seed {seed}: dqn {seconds:.1f} s, return {summary['eval_return_mean']:.0f}")
        started = time.perf_counter()
        result = measure("tuned_sb3", options.peer_python, seed=seed)
        theirs.append(time.perf_counter() - started)
        print(f"  seed {seed}: sb3 {theirs[-1]:.1f} s, return {result['return']:.0f}", flush=True)
    print(f"  we finish {statistics.median(theirs) / statistics.median(ours):.1f}x sooner")


def atari(options: argparse.Namespace) -> None:
    same = {"work": "pong", "device": options.device, "seconds": options.seconds}
    show("emulator", measure("side", name="emulator", envs=[64], **same))
    for name in ATARI_PRESETS:
        overrides = [f"experiment={name}", f"device={options.device}"]
        overrides += [] if name == "pqn" else ["warmup_steps=0", "replay.capacity=20000"]
        show(name, measure("preset", overrides=overrides, skip=1024, seconds=options.seconds / 2))


def curves(runs: list[list[str]], options: argparse.Namespace) -> None:
    for overrides in runs:
        shortened = [f"total_steps={options.steps}"] if options.steps else []
        seconds, _, rows = train(*overrides, f"device={options.device}", *shortened)
        print(f"{' '.join(overrides)}: {seconds:.0f} s in all")
        for row in rows:
            print(f"  step {row['step']:>9}  {row['wall_seconds']:>7} s  {row['return_mean']}")


def pong(options: argparse.Namespace) -> None:
    fast = ["experiment=atari_fast", "total_steps=2e6"]
    curves([[*fast, f"seed={seed}"] for seed in range(options.seeds)], options)


def breakout(options: argparse.Namespace) -> None:
    curves([["experiment=atari_fast", "env.game=breakout"]], options)


def der(options: argparse.Namespace) -> None:
    games = ("pong", "breakout", "boxing")
    curves([["experiment=der", f"env.game={game}", "eval.every=0"] for game in games], options)


def main() -> None:
    parts = {part.__name__: part for part in (speed, replay, score, atari, pong, breakout, der)}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("part", nargs="?", default="speed", choices=[*parts, "all"])
    parser.add_argument("--device", default="cpu", choices=["cpu", "cuda"])
    parser.add_argument("--works", nargs="+", default=list(ENV_COUNTS), choices=ENV_COUNTS)
    parser.add_argument("--peers", nargs="*", default=list(PEERS), choices=PEERS)
    parser.add_argument("--peer-python", default=sys.executable, help="where the peers are")
    parser.add_argument("--seconds", type=float, default=3, help="of each of five windows")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--steps", type=int, help="shorten the Atari runs, to try the script")
    options = parser.parse_args()
    for name in parts if options.part == "all" else [options.part]:
        parts[name](options)


if __name__ == "__main__":
    main()
