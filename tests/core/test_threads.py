import pytest
from harness import settings

from dqn.networks import MLP, ConvNet
from dqn.training import device

SMALL_CNN = ConvNet((4, 42, 42), settings("torso=small").torso["convolutions"], (256,))


@pytest.mark.parametrize(
    ("network", "batch_size", "by_cores"),
    [
        (MLP((4,), (64, 64)), 64, {1: 1, 2: 1, 32: 1}),
        (SMALL_CNN, 64, {1: 1, 2: 1, 8: 4, 32: 8}),
        (ConvNet((4, 84, 84)), 32, {1: 1, 2: 2, 8: 8, 32: 8}),
    ],
)
def test_a_larger_network_takes_more_of_the_cores(network, batch_size, by_cores, monkeypatch):
    for cores, threads in by_cores.items():
        monkeypatch.setenv("DQN_CORES", str(cores))
        assert device.choose_threads("auto", network, batch_size) == threads
        assert device.choose_threads(3, network, batch_size) == min(3, cores)
