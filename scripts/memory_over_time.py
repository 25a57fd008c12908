"""Trains for ten times `total_steps`, and prints the private memory at each tenth. Linux only.

The arguments are overrides, as for `dqn train`.
"""

import sys
import tempfile
from pathlib import Path
from unittest import mock

from dqn.api.running.launch import start
from dqn.config.composing.compose import compose
from dqn.training.loop import Episode, Loop


def private_megabytes() -> float:
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith("RssAnon")) * 1024 / 1e6


def main() -> None:
    settings, readings, original = compose(*sys.argv[1:]), list[float](), Loop.tick
    usual = settings.total_steps

    def tick(loop: Loop) -> list[Episode]:
        episodes = original(loop)
        if loop.clock.steps >= usual * (len(readings) + 1):
            readings.append(private_megabytes())
        return episodes

    with tempfile.TemporaryDirectory() as run, mock.patch.object(Loop, "tick", tick):
        start(settings.changed(total_steps=10 * usual, run_dir=run))
    print(f"MB after every {usual:,} steps:", " ".join(f"{reading:.1f}" for reading in readings))


if __name__ == "__main__":
    main()
