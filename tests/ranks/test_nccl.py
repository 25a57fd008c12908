"""test_reductions.py shows on gloo that these checks can fail."""

import pytest
import torch
from reductions import WithAStandIn, check_reduction, on_two_threads
from torch import distributed

from dqn.common.ranks import Place
from dqn.ranks.links import NcclReduce

pytestmark = pytest.mark.gpu


@pytest.fixture(autouse=True)
def on_loopback(monkeypatch):
    monkeypatch.setenv("NCCL_SOCKET_IFNAME", "lo")


@pytest.mark.parametrize("cleanly", [True, False])
def test_one_gpu_takes_in_the_tensors_of_a_stand_in(cleanly):
    reduce = NcclReduce(distributed.HashStore(), Place())
    group, reduce.group = reduce.group, WithAStandIn(reduce.group)
    check_reduction(reduce, device="cuda")
    reduce.group = group
    reduce.close(cleanly)


def test_two_gpus_get_the_mean_and_the_maximum():
    if torch.cuda.device_count() < 2:
        pytest.skip("NCCL allows only one rank to a GPU")

    def work(store, rank):
        with torch.cuda.device(rank):
            reduce = NcclReduce(store, Place(rank, 2, rank, 2))
            try:
                check_reduction(reduce, rank, f"cuda:{rank}")
            finally:
                reduce.close(cleanly=True)

    on_two_threads(work)
