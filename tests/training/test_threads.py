import queue
import sys
import threading

import pytest
import torch
from harness import settings

from dqn.networks import MLP, ConvNet
from dqn.training import device, threads

SMALL_CNN = ConvNet((4, 42, 42), settings("torso=small").torso["convolutions"], (256,))


@pytest.mark.parametrize(
    ("network", "batch_size", "by_cores"),
    [
        (MLP((4,), (64, 64)), 64, {1: 1, 2: 1, 32: 1}),
        (SMALL_CNN, 64, {1: 1, 2: 1, 8: 4, 32: 8}),
        (ConvNet((4, 84, 84)), 32, {1: 1, 2: 1, 8: 8, 32: 8}),
        (ConvNet((4, 84, 84)), 256, {1: 1, 2: 2, 8: 8, 32: 8}),
    ],
)
def test_a_larger_network_takes_more_of_the_cores(network, batch_size, by_cores, monkeypatch):
    for cores, count in by_cores.items():
        monkeypatch.setenv("DQN_CORES", str(cores))
        assert device.choose_threads("auto", network, batch_size) == count
        assert device.choose_threads(3, network, batch_size) == min(3, cores)


@pytest.mark.skipif(sys.platform != "linux", reason="other systems have no GNU OpenMP")
def test_threads_stop_spinning_only_while_others_want_the_cores(monkeypatch):
    busy_cores = queue.Queue()  # what each look finds
    total, seen, looked = [0.0], [], threading.Semaphore(0)

    def seconds_of_others(cores):
        seen.append(any(thread.name == "dqn sleepers" for thread in threading.enumerate()))
        looked.release()
        total[0] += busy_cores.get()
        return total[0]

    monkeypatch.setattr(threads, "_seconds_of_others", seconds_of_others)
    monkeypatch.setattr(threads, "_SECONDS_BETWEEN_LOOKS", 0)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 2)
    before = set(threading.enumerate())
    with threads.sharing_cores():
        for seconds in (0, 0, 1e9, 1e9, 0, 1e9, 1e9):
            busy_cores.put(seconds)
            looked.acquire()
        monkeypatch.setattr(threads, "_seconds_of_others", lambda cores: 0.0)
        busy_cores.put(0)
    assert seen[:7] == [False, False, False, True, True, False, True]
    assert set(threading.enumerate()) <= before
