"""The checks of test_nccl.py, on gloo. The two share all code but their group."""

import gc
import types

import pytest
from reductions import WithAStandIn, check_reduction, on_two_threads
from torch import distributed

from dqn.common.ranks import Place
from dqn.ranks import links


@pytest.fixture(autouse=True)
def on_loopback(monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    yield
    gc.collect()  # A later test's fork would hang if it were the one to free a group.


def with_a_stand_in():
    group = distributed.ProcessGroupGloo(distributed.HashStore(), 0, 1)
    check_reduction(links._AllReduce(WithAStandIn(group)))


def on_two_ranks():
    kept = []  # A link that ends would cut off a rank that is still receiving.

    def work(store, rank):
        kept.append(link := links.NetworkLink(store, Place(rank, 2)))
        check_reduction(link.reduce, rank)

    on_two_threads(work)


@pytest.mark.parametrize("check", [with_a_stand_in, on_two_ranks])
def test_a_reduction_passes_and_one_that_does_nothing_fails(check, monkeypatch):
    check()
    monkeypatch.setattr(links._AllReduce, "__call__", lambda *_: None)
    with pytest.raises(AssertionError, match="not equal"):
        check()


def test_a_collective_that_does_nothing_fails():
    done = types.SimpleNamespace(wait=lambda: None)
    idle = types.SimpleNamespace(size=lambda: 2, allreduce=lambda *_: done)
    with pytest.raises(AssertionError, match="not equal"):
        check_reduction(links._AllReduce(idle))
