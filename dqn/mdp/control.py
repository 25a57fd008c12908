"""Optimal values and policies.

Both solvers start from a policy that heads for an ending, and change an action only for a strictly
better one. So with γ = 1 a tie never turns into an endless loop, and a loop that does appear is
proof that reward can be collected for ever.
"""

import functools
from dataclasses import dataclass

import numpy as np

from dqn.common.errors import UserError
from dqn.mdp.evaluation import MAX_SWEEPS, has_converged, q_from_values
from dqn.mdp.graphs import endless_states, steps_to, sustainable_states
from dqn.mdp.linear import IllConditionedError, solve_values
from dqn.mdp.model import MDP, check_gamma
from dqn.mdp.policies import RewardProcess, epsilon_greedy, reward_process

MAX_POLICIES = 1000
LOOKAHEAD_SWEEPS = 200


@dataclass(frozen=True)
class Solution:
    gamma: float
    q: np.ndarray  # [S, A], −inf for illegal actions
    values: np.ndarray  # [S]
    policy: np.ndarray  # [S] action indices
    start_value: float

    @property
    def advantage(self) -> np.ndarray:
        """A(s,a) = Q(s,a) − V(s), as [S, A]."""
        return self.q - self.values[:, None]


def value_iteration(mdp: MDP, gamma: float, tolerance: float = 1e-9) -> Solution:
    """Repeats V(s) ← max_a Q(s,a) until V is within `tolerance` of V*."""
    policy = _heading_for_an_ending(mdp, gamma)
    values = _evaluate(mdp, policy, gamma)
    for sweep in range(1, MAX_SWEEPS):
        previous = values
        values, policy = _improve(q_from_values(mdp, values, gamma), policy, _tie_width(values))
        if has_converged(previous, values, gamma, tolerance):
            return _solution(mdp, values, policy, gamma)
        if gamma == 1 and sweep % 100 == 0:
            _refuse_endless_reward(mdp, reward_process(mdp, policy))
    raise UserError(f"the values have not settled after {MAX_SWEEPS:,} sweeps. Use a lower gamma.")


def policy_iteration(mdp: MDP, gamma: float) -> Solution:
    """Alternates an exact evaluation with greedy improvement until the policy is stable."""
    values, policy = _best_policy(mdp, gamma, epsilon=0.0)
    return _solution(mdp, values, policy, gamma)


def epsilon_greedy_q(mdp: MDP, gamma: float, epsilon: float) -> np.ndarray:
    """Q [S, A] of the best ε-greedy policy, which is Sarsa's fixed point.

    Q = R + γPV with V(s) = (1 − ε)·max_a Q(s,a) + ε·mean_a Q(s,a), over legal actions.
    """
    values, _ = _best_policy(mdp, gamma, epsilon)
    return q_from_values(mdp, values, gamma)


def _best_policy(mdp: MDP, gamma: float, epsilon: float) -> tuple[np.ndarray, np.ndarray]:
    """The values [S] and greedy actions [S] of the best ε-greedy policy."""
    policy = _heading_for_an_ending(mdp, gamma)
    uniform = epsilon_greedy(mdp, policy, 1.0)
    for _ in range(MAX_POLICIES):
        values = evaluated_values = _evaluate(mdp, epsilon_greedy(mdp, policy, epsilon), gamma)
        evaluated = policy
        # One improvement carries news of a reward one state further. Sweeps are far cheaper than
        # evaluations, so keep sweeping while they still change the policy.
        for _ in range(LOOKAHEAD_SWEEPS):
            q, previous = q_from_values(mdp, values, gamma), policy
            values, policy = _improve(q, policy, _tie_width(values))
            if epsilon:
                explored = np.einsum("sa,sa->s", uniform, np.where(mdp.legal, q, 0))
                values = (1 - epsilon) * values + epsilon * explored
            if np.array_equal(policy, previous):
                break
        if np.array_equal(policy, evaluated):
            return evaluated_values, policy
    raise IllConditionedError


def _tie_width(values: np.ndarray) -> np.ndarray:
    """[S] the difference between two actions' values that rounding alone could explain."""
    size = np.abs(values)
    return 1e-12 * size + 1e-13 * size.max()


def _improve(
    q: np.ndarray, policy: np.ndarray, tie_width: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """max_a Q [S], and the greedy policy [S] that keeps its old action in a tie."""
    # NumPy reduces a short last axis several times slower than it compares whole columns.
    best = functools.reduce(np.maximum, q.T)
    beaten = best > q.take(np.arange(0, q.size, q.shape[1]) + policy) + tie_width
    improved = policy.copy()
    improved[beaten] = q[beaten].argmax(axis=1)
    return best, improved


def _evaluate(mdp: MDP, policy: np.ndarray, gamma: float) -> np.ndarray:
    process = reward_process(mdp, policy)
    if gamma == 1:
        _refuse_endless_reward(mdp, process)
    return solve_values(process.transitions, process.rewards, gamma)


def _heading_for_an_ending(mdp: MDP, gamma: float) -> np.ndarray:
    """A policy [S] that may get a step nearer to an ending wherever one can be reached."""
    anything = reward_process(mdp, epsilon_greedy(mdp, mdp.legal.argmax(axis=1), 1.0))
    distance = 1 + steps_to(anything.transitions, anything.endings > 0)
    stranded = np.isinf(distance)
    if check_gamma(gamma) == 1 and stranded.any():
        state = endless_states(anything.transitions, anything.endings > 0).argmax()
        raise UserError(
            f"gamma = 1 needs episodes that end, but no ending can be reached from state "
            f"{mdp.state_names[state]!r}. Use a lower gamma, or give the model a terminal state."
        )
    distance[stranded] = mdp.num_states + 1
    pairs, next_states = mdp.transitions.nonzero()
    may_approach = mdp.endings > 0
    may_approach.flat[pairs[distance[next_states] < distance[pairs // mdp.num_actions]]] = True
    expected_distance = (mdp.transitions @ distance).reshape(mdp.legal.shape)
    approach = np.where(may_approach, expected_distance, np.inf).argmin(axis=1)
    return np.where(stranded, np.where(mdp.legal, mdp.rewards, -np.inf).argmax(axis=1), approach)


def _refuse_endless_reward(mdp: MDP, process: RewardProcess) -> None:
    endless = endless_states(process.transitions, process.endings > 0)
    if (earning := endless & (process.rewards > 0)).any():
        raise UserError(
            f"with gamma = 1 the value of state {mdp.state_names[earning.argmax()]!r} is infinite: "
            "a policy can collect reward there for ever. Use a lower gamma."
        )
    if endless.any():  # Only rounding can make a loop with no reward look better.
        raise IllConditionedError


def _refuse_endless_stalling(mdp: MDP, solution: Solution) -> None:
    """The solvers find the best policy that ends; a free loop beats it where its value is < 0."""
    margin = 1e-9 * np.abs(solution.values).max()
    stalls = (solution.advantage >= -margin) & (mdp.endings == 0)
    stalls &= (solution.values < -margin)[:, None]
    if stalls.any() and (stalling := sustainable_states(mdp.transitions, stalls)).any():
        raise UserError(
            "gamma = 1 needs episodes that end, but from state "
            f"{mdp.state_names[stalling.argmax()]!r} it is best never to end. Use a lower gamma."
        )


def _solution(mdp: MDP, values: np.ndarray, policy: np.ndarray, gamma: float) -> Solution:
    q = q_from_values(mdp, values, gamma)
    best = q.max(axis=1)
    solution = Solution(gamma, q, best, policy, float(mdp.start @ best))
    if gamma == 1:
        _refuse_endless_reward(mdp, reward_process(mdp, policy))
        _refuse_endless_stalling(mdp, solution)
    return solution
