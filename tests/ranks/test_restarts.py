"""Ranks as torchrun starts them again: new processes, the same command, and the same store."""

import os
from pathlib import Path

import psutil
import pytest
from harness import settings
from rank_tools import STORES, at_step, die, free_port, guess, listen_on_loopback, on_ranks, results
from surveyed_envs import QUICK

from dqn.api.running.launch import start
from dqn.common.ranks import Place
from dqn.ranks.group import joined
from dqn.ranks.meeting import torchruns_store
from dqn.runs.folder import RunFolder


class Agent:
    """Serves a store from this process, as torchrun does."""

    def __init__(self):
        listen_on_loopback(port := free_port())
        self.variables = {"MASTER_PORT": str(port), "TORCHELASTIC_USE_AGENT_STORE": "True"}

    def attempt(self, work, restarts):
        """`restarts` has each rank's count. A change of members adds to none of them."""

        def as_rank(rank):
            os.environ.update(self.variables, TORCHELASTIC_RESTART_COUNT=str(restarts[rank]))
            return work(rank)

        return on_ranks(as_rank, len(restarts))


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    yield
    STORES.clear()


def brief(folder):
    return guess(folder).changed(run_dir=folder, total_steps=160, cpu_graphs=False)


def killed(config):
    def work(rank):
        if rank == 0:
            at_step(130, die)
        start(config)

    return work


@pytest.mark.parametrize(("folder", "restarts"), [(None, [0, 1]), ("run", [1])])
def test_a_restart_goes_on_with_the_run_whatever_the_store_holds(folder, restarts):
    assert torchruns_store() is None  # The ranks are forks, and must not keep this answer.
    agent, config = Agent(), brief(folder)
    assert agent.attempt(killed(config), [0] * len(restarts))[0] == -9
    endings = agent.attempt(lambda rank: start(config), restarts)
    assert all(summary["finished"] for (summary,) in results(endings))
    assert "from step 10" in endings[0].printed
    assert len(list(Path().rglob("config.yaml"))) == 1


def test_after_a_restart_all_ranks_keep_what_the_survey_found():
    keys = ("env.id=surveyed_envs:HonestSaving", *QUICK, "total_steps=2000", "warmup_steps=1950")
    agent, config = Agent(), settings("env=gym", *keys).changed(run_dir="run", cpu_graphs=False)
    assert agent.attempt(killed(config), [0, 0])[0] == -9
    assert all(
        each["finished"] for (each,) in results(agent.attempt(lambda _: start(config), [1, 1]))
    )
    assert RunFolder("run").load_config()["gamma"] == 0.92


def test_a_restart_never_takes_over_a_run_that_an_earlier_job_began():
    config = brief("run")
    RunFolder("run").save_config(config.model_dump())
    agent = Agent()
    for restarts in (0, 1):
        (ending,) = agent.attempt(lambda rank: start(config), [restarts])
        assert "already holds a run" in ending.error


def test_with_a_new_store_a_restart_knows_its_run_by_folder_and_settings():
    config = brief("run")
    Agent().attempt(killed(config), [0])
    (other,) = Agent().attempt(lambda rank: start(config.changed(seed=1)), [1])
    assert "already holds a run" in other.error
    (same,) = Agent().attempt(lambda rank: start(config), [1])
    assert same.result[0]["finished"] and "from step 10" in same.printed


def test_ranks_of_one_machine_listen_on_loopback_alone():
    def listeners():
        sockets = psutil.Process().net_connections("inet")
        return {each.laddr for each in sockets if each.status == psutil.CONN_LISTEN}

    def work(rank):
        inherited = listeners()
        with joined(Place.here()):
            return [address.ip for address in listeners() - inherited]

    assert results(on_ranks(work)) == [["127.0.0.1"], []]
