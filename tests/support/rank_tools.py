"""Runs ranks as forks of the test's process, which need not import torch again. On loopback."""

import contextlib
import io
import multiprocessing
import os
import signal
import socket
import traceback
from typing import Any, NamedTuple
from unittest import mock

import torch._dynamo  # An optimizer imports it, and each fork would do so anew.
from harness import TINY, settings

from dqn.api.running.launch import resume
from dqn.api.stored import open_settings
from dqn.runs.folder import RunFolder
from dqn.training.loop import Loop

# torch's store asks the DNS for each peer's name, even on loopback. With this, nothing is sent.
os.environ |= {"RES_OPTIONS": "attempts:0", "GLOO_SOCKET_IFNAME": "lo"}

STORES = []  # A store serves for as long as it lives.
GUESS = (*TINY, "env=gym", "env.id=rank_envs:Guess", "env.workers=0", "checkpoint_every=100")


class Ending(NamedTuple):
    result: Any
    error: str | None
    printed: str


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def listen_on_loopback(port):
    """torch's store listens on every network, unless its process already serves that port."""
    listener = socket.create_server(("127.0.0.1", port)).detach()
    options = {"wait_for_workers": False, "multi_tenant": True, "master_listen_fd": listener}
    STORES.append(torch.distributed.TCPStore("127.0.0.1", port, is_master=True, **options))


def on_ranks(work, size=2, one_machine=True, await_only=None):
    """How `work(rank)` ends on each rank. For one that dies, it is the exit status."""
    shared = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": free_port(), "WORLD_SIZE": size}
    shared["LOCAL_WORLD_SIZE"] = size if one_machine else 1

    def as_rank(rank, pipe):
        own = shared | {"RANK": rank, "LOCAL_RANK": rank * one_machine}
        os.environ |= {name: str(value) for name, value in own.items()}
        if rank == 0 and not one_machine:
            listen_on_loopback(shared["MASTER_PORT"])
        result = error = None
        with contextlib.redirect_stdout(io.StringIO()) as printed:
            try:
                result = work(rank)
            except BaseException as problem:
                traceback.print_exc()
                error = f"{type(problem).__name__}: {problem}"
        pipe.send(Ending(result, error, printed.getvalue()))

    context, ranks = multiprocessing.get_context("fork"), []
    for rank in range(size):
        ours, theirs = context.Pipe(duplex=False)
        ranks.append((context.Process(target=as_rank, args=(rank, theirs)), ours))
        ranks[-1][0].start()
        theirs.close()
    try:
        return [_ending(*ranks[rank]) for rank in await_only or range(size)]
    finally:
        for process, _ in ranks:
            process.kill()
            process.join()


def _ending(process, pipe):
    assert pipe.poll(200), "the rank never ended"
    try:
        return pipe.recv()
    except EOFError:
        process.join()
        return process.exitcode


def results(endings):
    assert [ending.error for ending in endings] == [None] * len(endings)
    return [ending.result for ending in endings]


def guess(folder, *overrides, **changes):
    return settings(*GUESS, *overrides).changed(run_dir=str(folder), **changes)


def go_on(path, **changes):
    return resume(RunFolder(path), open_settings(RunFolder(path), trust=True).changed(**changes))


def at_step(step, action):
    """In a fork: calls `action(loop)` once, at the first tick that starts at or after `step`."""
    tick, pending = Loop.tick, [action]

    def watched(loop):
        if loop.clock.steps >= step and pending:
            pending.pop()(loop)
        return tick(loop)

    mock.patch.object(Loop, "tick", watched).start()


def die(*_):
    os.kill(os.getpid(), signal.SIGKILL)


def outcome(path):
    """All that must not depend on whether a run was ever stopped."""
    summary = RunFolder(path).load_summary()
    del summary["wall_seconds"], summary["steps_per_second"]
    return summary, (path / "episodes.csv").read_text()
