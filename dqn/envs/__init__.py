"""Gymnasium, Atari, MinAtar, MDP and PettingZoo envs behind one batched interface."""

from dqn.envs.backend import Backend, EnvSpec, RenderedBackend, Step
from dqn.envs.batch import Envs
from dqn.envs.builtin.atari import AtariEnv
from dqn.envs.builtin.mdp_file import MDPFileEnv
from dqn.envs.builtin.minatar import MinAtarEnv
from dqn.envs.games.two_player import TwoPlayerEnv
from dqn.envs.gym import GymEnv
from dqn.envs.spaces import Spaces
from dqn.envs.spec import as_spec
from dqn.envs.teams.spec import TeamEnv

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
    "TeamEnv",
    "TwoPlayerEnv",
    "as_spec",
]
