"""Gymnasium, Atari, MinAtar, MDP and PettingZoo envs behind one batched interface."""

from dqn.envs.atari import AtariEnv
from dqn.envs.backend import Backend, EnvSpec, RenderedBackend, Step
from dqn.envs.batch import Envs
from dqn.envs.gym import GymEnv
from dqn.envs.mdp_file import MDPFileEnv
from dqn.envs.minatar import MinAtarEnv
from dqn.envs.spaces import Spaces
from dqn.envs.spec import as_spec
from dqn.envs.two_player import TwoPlayerEnv

__all__ = [
    "AtariEnv",
    "Backend",
    "EnvSpec",
    "Envs",
    "GymEnv",
    "MDPFileEnv",
    "MinAtarEnv",
    "RenderedBackend",
    "Spaces",
    "Step",
    "TwoPlayerEnv",
    "as_spec",
]
