"""Encoders, torsos, the dueling readout and heads."""

from dqn.networks.encoder import Encoder
from dqn.networks.heads import Head, LogisticHead, ScalarHead
from dqn.networks.population import Population
from dqn.networks.q_function import QFunction
from dqn.networks.q_network import QNetwork
from dqn.networks.readout import Readout
from dqn.networks.torsos import MLP, ConvNet, Flatten, auto

__all__ = [
    "MLP",
    "ConvNet",
    "Encoder",
    "Flatten",
    "Head",
    "LogisticHead",
    "Population",
    "QFunction",
    "QNetwork",
    "Readout",
    "ScalarHead",
    "auto",
]
