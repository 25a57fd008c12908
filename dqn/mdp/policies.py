"""Policies, and the reward process that following one makes of an MDP.

A policy is either [S] action indices or [S, A] probabilities.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from dqn.common.errors import UserError
from dqn.mdp.model import MDP, PROBABILITY_TOLERANCE


class RewardProcess(NamedTuple):
    transitions: sparse.csr_array  # [S, S]
    rewards: np.ndarray  # [S]
    endings: np.ndarray  # [S]


def action_probabilities(mdp: MDP, policy: np.ndarray) -> np.ndarray:
    """π(a|s) [S, A] from either form of policy, checked against the model."""
    policy = np.asarray(policy)
    if policy.shape == (mdp.num_states,):
        policy = policy[:, None] == np.arange(mdp.num_actions)
    if policy.shape != mdp.legal.shape:
        raise UserError(
            f"a policy has shape ({mdp.num_states},) or {mdp.legal.shape}, not {policy.shape}."
        )
    policy = policy.astype(float)
    totals = policy.sum(axis=1)
    valid = np.where(mdp.legal, policy >= 0, policy == 0).all(axis=1)
    valid &= np.abs(totals - 1) <= PROBABILITY_TOLERANCE
    if not valid.all():
        state = mdp.state_names[valid.argmin()]
        raise UserError(f"the policy is not a choice among the legal actions of state {state!r}.")
    return policy / totals[:, None]


def epsilon_greedy(mdp: MDP, actions: np.ndarray, epsilon: float) -> np.ndarray:
    """π(a|s) = (1 − ε)·[a = actions(s)] + ε / |legal(s)|, as [S, A]."""
    if not 0 <= epsilon <= 1:
        raise UserError(f"epsilon must be between 0 and 1, not {epsilon:g}.")
    uniform = mdp.legal / mdp.legal.sum(axis=1, keepdims=True)
    return (1 - epsilon) * action_probabilities(mdp, actions) + epsilon * uniform


def reward_process(mdp: MDP, policy: np.ndarray) -> RewardProcess:
    """P_π(s'|s) = Σ_a π(a|s) P(s'|s,a) and R_π(s) = Σ_a π(a|s) R(s,a)."""
    weights = action_probabilities(mdp, policy).ravel()
    pairs = np.flatnonzero(weights)
    average = sparse.csr_array(
        (weights[pairs], (pairs // mdp.num_actions, pairs)), shape=(mdp.num_states, weights.size)
    )
    return RewardProcess(
        average @ mdp.transitions, average @ mdp.rewards.ravel(), average @ mdp.endings.ravel()
    )
