"""Vector envs that give tensors. Only this part of `dqn.envs` imports torch."""

from dqn.envs.tensors.backend import TensorBackend
from dqn.envs.tensors.cartpole import TensorCartPole
from dqn.envs.tensors.spec import TensorEnv

__all__ = ["TensorBackend", "TensorCartPole", "TensorEnv"]
