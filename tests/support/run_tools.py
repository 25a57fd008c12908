"""Ways to stop, kill and reopen runs within the test's own process, or a fork of it."""

import contextlib
import multiprocessing
import os
import signal
import sys
from unittest import mock

import pytest
from harness import TINY, settings
from torch import nn

from dqn.api.running.launch import resume, start
from dqn.api.stored import open_settings
from dqn.cli.main import main
from dqn.runs.folder import RunFolder
from dqn.training.loop import Loop
from dqn.training.signals import Stopped


class Unbatchable(nn.Flatten):
    """A branch on a value cannot go through vmap."""

    def forward(self, inputs):
        return inputs if inputs.sum() > 0 else inputs / 2


def tiny(folder, *overrides, **changes):
    """Graphs are off unless asked for: in so short a run they cost more than they save."""
    return settings(*TINY, "cpu_graphs=false", *overrides).changed(run_dir=str(folder), **changes)


def own_env(folder, env, **changes):
    """Settings for a tiny run whose `env` node has these keys."""
    config = tiny(folder, **changes)
    return config.changed(env=config.env | env)


def go_on(path, trust=False, **changes):
    return resume(RunFolder(path), open_settings(RunFolder(path), trust).changed(**changes))


@contextlib.contextmanager
def at_step(step, action):
    """Calls `action` once, in the first tick that starts at or after `step`."""
    tick, pending = Loop.tick, [action]

    def watched(loop):
        if loop.clock.steps >= step and pending:
            pending.pop()()
        return tick(loop)

    with mock.patch.object(Loop, "tick", watched):
        yield


@contextlib.contextmanager
def stopped_at(step, number=signal.SIGTERM):
    kind = KeyboardInterrupt if number == signal.SIGINT else Stopped
    with at_step(step, lambda: signal.raise_signal(number)), pytest.raises(kind) as stop:
        yield
    assert kind is KeyboardInterrupt or stop.value.code == 128 + number


def stopped_run(config, step=200):
    with stopped_at(step):
        start(config)
    return RunFolder(config.run_dir)


def die():
    os.kill(os.getpid(), signal.SIGKILL)


def forked(work):
    """The exit status of `work` in a copy of this process, which need not import torch again."""
    process = multiprocessing.get_context("fork").Process(target=work)
    process.start()
    process.join(300)
    return process.exitcode


def outcome(path):
    """All that must not depend on whether a run was ever stopped."""
    results = []
    for summary in sorted(path.rglob("summary.json")):
        member = RunFolder(summary.parent)
        figures = member.load_summary()
        del figures["wall_seconds"], figures["steps_per_second"]
        rows = [row.split(",") for row in (member.path / "evaluations.csv").read_text().split()]
        episodes = (member.path / "episodes.csv").read_text()
        results.append((figures, episodes, [row[:1] + row[2:] for row in rows]))
    assert results
    return results


def files(path):
    return {file: file.read_bytes() for file in path.rglob("*") if file.is_file()}


def cli(*arguments):
    """The exit status of the `dqn` command. An error that would show a traceback is raised."""
    with mock.patch.object(sys, "argv", ["dqn", *map(str, arguments)]):
        try:
            main()
        except SystemExit as end:
            return end.code
    return 0
