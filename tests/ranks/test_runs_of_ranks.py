import contextlib
import errno
import multiprocessing
import os
import signal
import time
from pathlib import Path
from unittest import mock

import pytest
import rank_envs
import torch
from rank_tools import (
    GUESS,
    at_step,
    die,
    free_port,
    go_on,
    guess,
    listen_on_loopback,
    on_ranks,
    outcome,
    results,
)

import dqn
from dqn.api.running.launch import start
from dqn.common.errors import UserError
from dqn.ranks import follower, shared_loop, watch
from dqn.ranks.shared_loop import SharedLoop
from dqn.runs.folder import RunFolder
from dqn.runs.storage import weights_sha256


@contextlib.contextmanager
def loops_seen():
    loops, init = [], SharedLoop.__init__

    def noting(shared, ranks, loop):
        loops.append(loop)
        init(shared, ranks, loop)

    with mock.patch.object(SharedLoop, "__init__", noting):
        yield loops


def train(config):
    """The summary, and what this rank itself ends with."""
    with loops_seen() as loops:
        summary = start(config)[0]
    loop = loops[0]
    own = {"weights": weights_sha256(loop.learner.network.weights(0)), "steps": loop.playing.steps}
    return summary, own | {"graph": getattr(loop._update, "captured", False)}


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    folder = tmp_path_factory.mktemp("unbroken") / "run"
    config = guess(folder)
    with mock.patch.dict(os.environ, XDG_DATA_HOME=str(folder.parent)):
        return folder, on_ranks(lambda rank: train(config))


def test_ranks_make_one_run_whose_counts_are_those_of_the_whole(unbroken):
    folder, endings = unbroken
    (summary, first), (also, second) = results(endings)
    assert summary == also and summary["ranks"] == 2
    assert summary["weights_sha256"] == first["weights"] == second["weights"]
    assert first["graph"] and second["graph"]
    assert first["steps"] != second["steps"]
    assert 400 <= first["steps"] + second["steps"] == summary["env_steps"] < 404
    assert summary["updates"] == (396 - 50) // 8  # by the start of the last tick
    assert set(dqn.Run(folder).episodes["env"]) == {0, 1, 2, 3}
    assert RunFolder(folder).load_config()["batch_size"] == 8
    assert "joined by shared memory" in endings[0].printed
    assert not endings[1].printed
    assert len(list(folder.glob("events.*"))) == len(list(folder.glob("checkpoint_rank*"))) == 1
    assert dqn.load(folder, trust=True).act([0.1, 0.9]) in (0, 1)
    with pytest.raises(UserError, match=r"by 2 ranks.*torchrun --nproc-per-node 2 -m dqn resume"):
        go_on(folder, total_steps=500)


@pytest.mark.slow
def test_two_torchrun_nodes_are_killed_and_resume_to_the_weights_of_an_unbroken_run(
    tmp_path, unbroken, monkeypatch
):
    from torch.distributed.run import main as torchrun

    def node(rank, port, command):
        if rank == 0:
            listen_on_loopback(port)
        meeting = ("--nnodes=2", "--master-addr=127.0.0.1", f"--master-port={port}")
        torchrun([*meeting, f"--node-rank={rank}", "-m", "dqn", *command])

    def nodes(*command):
        context, port = multiprocessing.get_context("fork"), free_port()
        agents = [context.Process(target=node, args=(rank, port, command)) for rank in (0, 1)]
        for agent in agents:
            agent.start()
        for agent in agents:
            agent.join(300)
            agent.terminate()
        return [agent.exitcode for agent in agents]

    run = tmp_path / "run"
    monkeypatch.chdir(Path(rank_envs.__file__).parent)
    monkeypatch.setenv("KILL_NODE_AFTER", str(run / "checkpoint.pt"))
    assert -signal.SIGKILL in nodes("train", *GUESS, "device=cpu", "threads=1", f"run_dir={run}")
    assert 100 <= RunFolder(run).load_summary()["env_steps"] < 200
    monkeypatch.delenv("KILL_NODE_AFTER")
    # With no graphs, which must make no difference either.
    assert nodes("resume", str(run), "cpu_graphs=false") == [0, 0]
    assert outcome(run) == outcome(unbroken[0])


def test_a_signal_a_failing_env_and_a_death_in_a_save_all_leave_an_exact_resume(tmp_path, unbroken):
    config = guess(tmp_path)

    def signalled(rank):
        def await_the_signal(loop):
            while not loop.check.__self__.signals.received:
                time.sleep(0.01)

        if rank:
            at_step(110, lambda loop: signal.raise_signal(signal.SIGTERM))
        else:
            at_step(120, await_the_signal)
        start(config)

    endings = on_ranks(signalled)
    assert [ending.error for ending in endings] == ["Stopped: 143", "SystemExit: 143"]
    assert "To go on: torchrun --nproc-per-node 2 -m dqn resume" in endings[0].printed

    for failing, step in ((1, 150), (0, 170)):

        def with_a_failing_env(rank, failing=failing, step=step):
            at_step(step, lambda loop: setattr(rank_envs.Guess, "broken", rank == failing))
            go_on(tmp_path)

        endings = on_ranks(with_a_failing_env, one_machine=False)
        assert all("the simulator hung up" in ending.error for ending in endings)
        assert step <= RunFolder(tmp_path).load_summary()["env_steps"] < step + 4

    def full_disk_then_death(rank):
        saves = [OSError(errno.ENOSPC, "No space left")]

        def save(file, content):
            if saves:
                raise saves.pop()
            save_tensors(file, content)
            die()

        save_tensors, follower.save_tensors = follower.save_tensors, save
        go_on(tmp_path)

    first, second = on_ranks(full_disk_then_death)
    assert "Could not save" in first.printed
    assert "rank 1 has died" in first.error and second == -signal.SIGKILL
    assert "Not saved. The last checkpoint stands" in first.printed

    results(on_ranks(lambda rank: go_on(tmp_path)))
    (summary, episodes), (expected, all_episodes) = outcome(tmp_path), outcome(unbroken[0])
    assert summary == expected
    assert episodes == all_episodes
    assert len(list(tmp_path.glob("checkpoint_rank*"))) == 1


@pytest.mark.slow
@pytest.mark.parametrize(
    ("fault", "victim", "one_machine"),
    [("dies", 0, True), ("dies", 1, False), ("freezes", 1, False), ("hangs", 1, True)],
)
def test_the_others_stop_when_a_rank_is_lost(tmp_path, fault, victim, one_machine):
    config = guess(tmp_path, cpu_graphs=False)

    def work(rank):
        def strike(loop):
            if fault != "dies":  # Only now, so that a slow start cannot pass for the fault.
                loop.sources[0]._shared.ranks.watch.timeout = 2
            if rank == victim:
                actions = {"dies": die, "hangs": lambda *_: time.sleep(300)}
                actions["freezes"] = lambda *_: os.kill(os.getpid(), signal.SIGSTOP)
                loop._update = actions[fault]

        at_step(150, strike)
        start(config)

    (ending,) = on_ranks(work, one_machine=one_machine, await_only=[1 - victim])
    if fault == "dies":
        assert ending.error.startswith("RankLost")
    else:  # It may be waiting in a collective, and then just leaves.
        assert ending == 2 or ending.error.startswith("RankLost")
    assert 100 <= RunFolder(tmp_path).load_checkpoint()["loop"]["steps_of_all"] * 2 + 10 < 130


def test_an_extended_run_keeps_its_schedules_the_same_on_all_ranks(tmp_path):
    config = guess(tmp_path, total_steps=100, cpu_graphs=False)

    def work(rank):
        start(config)
        with loops_seen() as loops:
            go_on(tmp_path, total_steps=140)
        return loops[0].clock

    first, second = results(on_ranks(work))
    assert first == second and 100 <= first.earlier.steps < 104


class Meddler(dqn.Callback):
    """Changes the agent at random, takes its time, and stops the run."""

    def __init__(self):
        self.ranks_heard = set()

    def on_update(self, run):
        if run.updates == 10:
            for weight in run.learner.network.parameters():
                weight.data.add_(torch.randn_like(weight))
            run.learner.optimizer.inner.state.clear()
            run.learner.network(torch.ones(2, 2))  # It moves the running statistics.

    def on_episode(self, run, episode):
        self.ranks_heard.add(episode.info["rank"])

    def on_evaluation(self, run, evaluation):
        if not evaluation.final:
            time.sleep(7)
            with torch.no_grad():
                next(run.learner.target_network.parameters()).zero_()

    def on_tick(self, run):
        return run.step > 200


@pytest.mark.slow
def test_a_script_has_its_callbacks_run_once_and_their_changes_reach_all_ranks(
    tmp_path, monkeypatch
):
    monkeypatch.setenv(watch.TIMEOUT_VARIABLE, "5")
    monkeypatch.setattr(shared_loop, "_TICKS_PER_COMPARISON", 1)

    def script(rank):
        meddler = Meddler()
        overrides = [*GUESS, "eval.every=160"]
        with loops_seen() as loops:
            run = dqn.train(overrides=overrides, callbacks=[meddler], run_dir=tmp_path, threads=1)
        own = weights_sha256(loops[0].learner.network.weights(0))
        assert own == run.summary["weights_sha256"]
        assert 200 < run.summary["env_steps"] <= 204
        assert dqn.resume(run, callbacks=[meddler]).summary == run.summary  # It is finished.
        with pytest.raises(UserError, match="ranks share gradients"):
            dqn.train("frozen_lake", learner="tabular", batch_size=2, run_dir=tmp_path / "table")
        pqn = [*GUESS, "learner.rollout_steps=64", "total_steps=200"]
        updates = dqn.train(learner="pqn", overrides=pqn, run_dir=tmp_path / "pqn").summary[
            "updates"
        ]
        return meddler.ranks_heard, updates

    endings = on_ranks(script)
    assert results(endings) == [({0, 1}, 3 * 64 // 8), (set(), 3 * 64 // 8)]
    assert "drift" not in endings[0].printed
