"""Gymnasium and Atari envs behind one batched interface."""

from dqn.envs.atari import AtariEnv
from dqn.envs.backend import EnvSpec, Step
from dqn.envs.batch import Envs
from dqn.envs.gym import GymEnv
from dqn.envs.spaces import Spaces

__all__ = ["AtariEnv", "EnvSpec", "Envs", "GymEnv", "Spaces", "Step"]
