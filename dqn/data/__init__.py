"""Logged steps: reading them from tables and Minari data sets, and writing them."""

from dqn.data.data_set import DataSet
from dqn.data.log import Log, LoggedEpisode
from dqn.data.writing import write

__all__ = ["DataSet", "Log", "LoggedEpisode", "write"]
