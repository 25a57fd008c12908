"""How much longer a whole run takes than its training, from the launch of its process."""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.race import ENVIRONMENT
from dqn.training.callbacks import Callback
from dqn.training.evaluation import Evaluation
from dqn.training.live_run import LiveRun
from dqn.training.loop import Episode

_FILE = "stopwatch.txt"


class Stopwatch(Callback):
    """Adds up the time in ticks, which leaves out starting, logging, evaluating and saving."""

    training = evaluating = 0.0

    def on_start(self, run: LiveRun) -> None:
        tick = run.loop.tick

        def timed() -> list[Episode]:
            started = time.perf_counter()
            episodes = tick()
            self.training += time.perf_counter() - started
            return episodes

        run.loop.tick = timed  # type: ignore[method-assign]

    def on_evaluation(self, run: LiveRun, evaluation: Evaluation) -> None:
        self.evaluating += evaluation.seconds

    def on_end(self, run: LiveRun) -> None:
        (run.path / _FILE).write_text(f"{self.training} {self.evaluating}")


def overhead(options: argparse.Namespace) -> None:
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "dqn", "train", "experiment=atari_cpu"]
        command += [f"device={options.device}", f"run_dir={folder}/run"]
        command += [f"+callbacks.stopwatch._target_={__name__}.Stopwatch"]
        command += [f"total_steps={options.steps}"] if options.steps else []
        started = time.perf_counter()
        subprocess.run(command, env=ENVIRONMENT, check=True)
        whole = time.perf_counter() - started
        training, evaluating = map(float, Path(folder, "run", _FILE).read_text().split())
    print(
        f"{whole:.0f} s in all, {whole / training:.2f} times the {training:.0f} s of training; "
        f"{evaluating:.0f} s went to evaluations"
    )
