"""Times whole `dqn train` processes, in turn with those of another checkout.

Nothing but the command line and the TensorBoard log is used, so the other may be any version.
"""

import argparse
import contextlib
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from tensorboard.backend.event_processing.event_file_loader import LegacyEventFileLoader

_ROUNDS = 3
_SETTLING_SECONDS = 3  # for the warm-up's steps, and for graphs to be captured
_SHORT = ["device=cpu", "warmup_steps=500", "log_every=128"]

Command = list[str]


def _command(python: str, *overrides: str) -> Command:
    return [python, "-m", "dqn", "train", *overrides, *_SHORT]


def _from_python(*overrides: str) -> Command:
    """torch comes first, and so has read its environment variables before dqn could set any."""
    script = "import sys, torch, dqn; dqn.train('atari', overrides=sys.argv[1:])"
    return [sys.executable, "-c", script, *overrides, *_SHORT]


def speeds(commands: Sequence[Command], seconds: float) -> list[float]:
    """The steps/s of each command, over `seconds` in which all of them train."""
    with tempfile.TemporaryDirectory() as root, contextlib.ExitStack() as stack:
        folders = [Path(root, str(index)) for index in range(len(commands))]
        processes = []
        for command, folder in zip(commands, folders, strict=True):
            # In `root`, or `-m dqn` would find the checkout that this script was started in.
            line = [*command, f"run_dir={folder}"]
            process = subprocess.Popen(line, cwd=root, stdout=subprocess.DEVNULL)
            processes.append(stack.enter_context(process))
            stack.callback(processes[-1].kill)
        while not all((folder / "config.yaml").exists() for folder in folders):
            if any(process.poll() is not None for process in processes):
                sys.exit(f"one of {commands} failed.")
            time.sleep(0.1)
        start = time.time() + _SETTLING_SECONDS
        time.sleep(_SETTLING_SECONDS + seconds)
        for process in processes:
            process.terminate()  # It writes its log out, and stops.
        for process in processes:
            process.wait()
        return [_speed(folder, start, start + seconds) for folder in folders]


def _speed(folder: Path, start: float, end: float) -> float:
    logged = {
        event.step: event.wall_time
        for file in folder.rglob("*tfevents*")
        for event in LegacyEventFileLoader(str(file)).Load()
        if event.HasField("summary") and start <= event.wall_time <= end
    }
    if len(logged) < 2:
        return 0.0  # less than one line of the log
    first, last = min(logged), max(logged)
    return (last - first) / (logged[last] - logged[first])


def _in_turn(sides: dict[str, list[Command]], seconds: float) -> dict[str, float]:
    """Each side's median over the rounds, of its slowest process."""
    rounds = [[min(speeds(side, seconds)) for side in sides.values()] for _ in range(_ROUNDS)]
    medians = {}
    for name, own in zip(sides, np.transpose(rounds), strict=True):
        medians[name] = statistics.median(own)
        print(f"  {name:<34}{medians[name]:>7,.0f} steps/s ({own.min():,.0f} to {own.max():,.0f})")
    return medians


def versions(options: argparse.Namespace) -> None:
    if not options.other_python:
        print("versions needs --other-python, the interpreter of the checkout to compare with.")
        return
    for preset, precisions in (
        ("env=atari", ("auto", "float32")),
        ("experiment=atari_cpu", ("auto",)),
    ):
        print(preset)
        sides = {"the other checkout": [_command(options.other_python, preset)]}
        for setting in (f"precision={precision}" for precision in precisions):
            sides[setting] = [_command(sys.executable, preset, setting)]
        medians = _in_turn(sides, 2 * options.seconds)
        other = medians.pop("the other checkout")
        print("".join(f"  {name} makes {own / other:.2f}x" for name, own in medians.items()))


def crowd(options: argparse.Namespace) -> None:
    for precision in ("precision=auto", "precision=float32"):
        print(f"env=atari {precision}")
        ours = _command(sys.executable, "env=atari", precision)
        sides = {"alone": [ours], "two at once": [ours] * 2}
        if precision == "precision=auto":
            sides["two at once, from Python"] = [_from_python(precision)] * 2
        medians = _in_turn(sides, 2 * options.seconds)
        alone = medians.pop("alone")
        print("".join(f"  {name} keep {own / alone:.0%}" for name, own in medians.items()))
