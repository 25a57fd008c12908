"""Encoders, torsos, the dueling readout and heads."""

from dqn.networks.encoder import Encoder
from dqn.networks.heads.base import Head, LogisticHead, ScalarHead
from dqn.networks.heads.categorical import CategoricalHead
from dqn.networks.heads.hl_gauss import HLGaussHead
from dqn.networks.heads.quantile import ImplicitHead, QuantileHead
from dqn.networks.heads.readout import Readout
from dqn.networks.population import Population
from dqn.networks.q_network import QNetwork
from dqn.networks.recurrent.cell import Cell
from dqn.networks.recurrent.gru import GRU
from dqn.networks.table import StateIndex, Table
from dqn.networks.torsos.impala import Impala
from dqn.networks.torsos.patches import PatchResNet
from dqn.networks.torsos.plain import MLP, ConvNet, Flatten, auto

__all__ = [
    "GRU",
    "MLP",
    "CategoricalHead",
    "Cell",
    "ConvNet",
    "Encoder",
    "Flatten",
    "HLGaussHead",
    "Head",
    "Impala",
    "ImplicitHead",
    "LogisticHead",
    "PatchResNet",
    "Population",
    "QNetwork",
    "QuantileHead",
    "Readout",
    "ScalarHead",
    "StateIndex",
    "Table",
    "auto",
]
