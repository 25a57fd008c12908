"""How much longer a whole run takes than its training, from the launch of its process."""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.race import ENVIRONMENT
from dqn.training.callbacks import Callback
from dqn.training.live_run import LiveRun
from dqn.training.loop import Episode

_FILE = "stopwatch.txt"


class Stopwatch(Callback):
    """Adds up the time in ticks, which leaves out starting, logging, evaluating and saving."""

    training = 0.0

    def on_start(self, run: LiveRun) -> None:
        tick = run.loop.tick

        def timed() -> list[Episode]:
            started = time.perf_counter()
            episodes = tick()
            self.training += time.perf_counter() - started
            return episodes

        run.loop.tick = timed  # type: ignore[method-assign]

    def on_end(self, run: LiveRun) -> None:
        (run.path / _FILE).write_text(str(self.training))


def _seconds(folder: Path, overrides: list[str]) -> float:
    command = [sys.executable, "-m", "dqn", "train", f"run_dir={folder}", *overrides]
    started = time.perf_counter()
    subprocess.run(command, env=ENVIRONMENT, check=True)
    return time.perf_counter() - started


def overhead(options: argparse.Namespace) -> None:
    """Two runs in turn, since evaluations beside training would slow its ticks."""
    usual = ["experiment=atari_cpu", f"device={options.device}", f"seed={options.seed[0]}"]
    usual += [f"total_steps={options.steps}"] if options.steps else []
    alone = ["extra_steps=false", f"+callbacks.stopwatch._target_={__name__}.Stopwatch"]
    with tempfile.TemporaryDirectory() as folder:
        whole = _seconds(Path(folder, "usual"), usual)
        _seconds(Path(folder, "alone"), [*usual, *alone])
        training = float(Path(folder, "alone", _FILE).read_text())
    print(f"{whole:.0f} s in all, {whole / training:.2f} times {training:.0f} s of training alone")
