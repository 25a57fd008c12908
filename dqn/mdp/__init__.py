"""Finite MDPs with a known model, and their exact solutions. NumPy and SciPy only."""

from dqn.mdp.control import Solution, epsilon_greedy_q, policy_iteration, value_iteration
from dqn.mdp.env import MDPEnv
from dqn.mdp.evaluation import (
    evaluate_iterative,
    evaluate_linear,
    evaluate_monte_carlo,
    evaluate_td,
    q_from_values,
    values_from_q,
)
from dqn.mdp.files import load_mdp, read_mdp_data
from dqn.mdp.model import MDP, Outcomes
from dqn.mdp.parsing import parse_mdp
from dqn.mdp.policies import RewardProcess, epsilon_greedy, reward_process
from dqn.mdp.regret import regret
from dqn.mdp.toy_text import model_of, require_model

__all__ = [
    "MDP",
    "MDPEnv",
    "Outcomes",
    "RewardProcess",
    "Solution",
    "epsilon_greedy",
    "epsilon_greedy_q",
    "evaluate_iterative",
    "evaluate_linear",
    "evaluate_monte_carlo",
    "evaluate_td",
    "load_mdp",
    "model_of",
    "parse_mdp",
    "policy_iteration",
    "q_from_values",
    "read_mdp_data",
    "regret",
    "require_model",
    "reward_process",
    "value_iteration",
    "values_from_q",
]
