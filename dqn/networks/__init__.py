"""Encoders, torsos, the dueling readout and heads."""

from dqn.networks.categorical import CategoricalHead
from dqn.networks.cell import Cell
from dqn.networks.encoder import Encoder
from dqn.networks.gru import GRU
from dqn.networks.heads import Head, LogisticHead, ScalarHead
from dqn.networks.impala import Impala
from dqn.networks.population import Population
from dqn.networks.q_function import QFunction
from dqn.networks.q_network import QNetwork
from dqn.networks.quantile import ImplicitHead, QuantileHead
from dqn.networks.readout import Readout
from dqn.networks.table import StateIndex, Table
from dqn.networks.torsos import MLP, ConvNet, Flatten, auto

__all__ = [
    "GRU",
    "MLP",
    "CategoricalHead",
    "Cell",
    "ConvNet",
    "Encoder",
    "Flatten",
    "Head",
    "Impala",
    "ImplicitHead",
    "LogisticHead",
    "Population",
    "QFunction",
    "QNetwork",
    "QuantileHead",
    "Readout",
    "ScalarHead",
    "StateIndex",
    "Table",
    "auto",
]
