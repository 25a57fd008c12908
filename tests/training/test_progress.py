from types import SimpleNamespace

import pytest

from dqn.training.callbacks import progress
from dqn.training.console import diverted


@pytest.mark.parametrize(
    ("start", "ticks", "line"),
    [
        (0, [(100, 1), (1000, 10)], "step 1,000/7,000  return -  100 steps/s  01:00 left"),
        # The first 60 s play the envs back.
        (900, [(1000, 60), (2000, 70)], "step 2,000/7,000  return -  100 steps/s  00:50 left"),
    ],
)
def test_the_time_left_follows_from_the_speed_of_training(monkeypatch, start, ticks, line):
    clock, run = SimpleNamespace(monotonic=lambda: 0), SimpleNamespace(step=start, total_steps=7000)
    monkeypatch.setattr(progress, "time", clock)
    monkeypatch.setattr("sys.stdout", None)
    callback, lines = progress.Progress(), []
    with diverted(lines.append):
        callback.on_start(run)
        for step, seconds in ticks:
            run.step, clock.monotonic = step, lambda seconds=seconds: seconds
            callback.on_tick(run)
    assert lines == [line]
