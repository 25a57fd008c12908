"""The value V^π [S] of a policy, four ways. With γ = 1 the policy must end every episode."""

import numpy as np

from dqn.common.errors import UserError
from dqn.mdp.graphs import endless_states
from dqn.mdp.linear import solve_values
from dqn.mdp.model import MDP, check_gamma
from dqn.mdp.policies import RewardProcess, action_probabilities, reward_process

MAX_SWEEPS = 1_000_000
# A Monte Carlo episode is cut once later rewards weigh less than this.
NEGLIGIBLE_DISCOUNT = 1e-9


def q_from_values(mdp: MDP, values: np.ndarray, gamma: float) -> np.ndarray:
    """Q(s,a) = R(s,a) + γ Σ_s' P(s'|s,a) V(s'), as [S, A]; −inf for illegal actions."""
    q = (mdp.transitions @ (gamma * values)).reshape(mdp.legal.shape)
    q += mdp.rewards
    q[~mdp.legal] = -np.inf
    return q


def values_from_q(mdp: MDP, q: np.ndarray, policy: np.ndarray) -> np.ndarray:
    """V(s) = Σ_a π(a|s) Q(s,a), as [S]."""
    return (action_probabilities(mdp, policy) * np.where(mdp.legal, q, 0)).sum(axis=1)


def evaluate_linear(mdp: MDP, policy: np.ndarray, gamma: float) -> np.ndarray:
    """Solves (I − γP_π)V = R_π."""
    process = _process_with_values(mdp, policy, gamma)
    return solve_values(process.transitions, process.rewards, gamma)


def evaluate_iterative(
    mdp: MDP, policy: np.ndarray, gamma: float, tolerance: float = 1e-9
) -> np.ndarray:
    """Repeats V ← R_π + γP_πV until `has_converged`."""
    process = _process_with_values(mdp, policy, gamma)
    values = np.zeros(mdp.num_states)
    for _ in range(MAX_SWEEPS):
        previous, values = values, process.rewards + gamma * (process.transitions @ values)
        if has_converged(previous, values, gamma, tolerance):
            return values
    raise UserError(f"the values have not settled after {MAX_SWEEPS:,} sweeps. Use a lower gamma.")


def evaluate_monte_carlo(
    mdp: MDP, policy: np.ndarray, gamma: float, episodes: int = 1000, seed: int = 0
) -> tuple[np.ndarray, np.ndarray]:
    """The mean of G = Σ_t γ^t r_t over `episodes` from each state, and its standard error."""
    if episodes < 2:
        raise UserError(f"a standard error needs at least 2 episodes, not {episodes}.")
    _process_with_values(mdp, policy, gamma)
    cumulative = action_probabilities(mdp, policy).cumsum(axis=1)
    rng = np.random.default_rng(seed)
    states = np.repeat(np.arange(mdp.num_states), episodes)
    returns = np.zeros(len(states))
    running = np.arange(len(states))
    discount = 1.0
    while len(running) and discount > NEGLIGIBLE_DISCOUNT:
        step = mdp.sample(states, _sample_actions(cumulative[states], rng), rng)
        returns[running] += discount * step.reward
        running, states = running[~step.terminated], step.next_state[~step.terminated]
        discount *= gamma
    by_state = returns.reshape(mdp.num_states, episodes)
    return by_state.mean(axis=1), by_state.std(axis=1, ddof=1) / np.sqrt(episodes)


def evaluate_td(
    mdp: MDP, policy: np.ndarray, gamma: float, sweeps: int = 10_000, seed: int = 0
) -> np.ndarray:
    """TD(0): V(s) ← V(s) + α(r + γV(s') − V(s)), on one sampled step per state and sweep.

    α = 1/√sweep forgets the initial zeros quickly; averaging the later half of the iterates
    removes the noise that so large a step leaves.
    """
    if sweeps < 1:
        raise UserError(f"TD(0) needs at least 1 sweep, not {sweeps}.")
    _process_with_values(mdp, policy, gamma)
    cumulative = action_probabilities(mdp, policy).cumsum(axis=1)
    rng = np.random.default_rng(seed)
    states = np.arange(mdp.num_states)
    values, average = np.zeros(mdp.num_states), np.zeros(mdp.num_states)
    for sweep in range(1, sweeps + 1):
        step = mdp.sample(states, _sample_actions(cumulative, rng), rng)
        targets = step.reward + gamma * values[step.next_state] * ~step.terminated
        values += (targets - values) / np.sqrt(sweep)
        average += (values - average) / max(sweep - sweeps // 2, 1)
    return average


def has_converged(previous: np.ndarray, values: np.ndarray, gamma: float, tolerance: float) -> bool:
    """Whether the error bound γ/(1 − γ)·max|ΔV| is within tolerance, or only rounding is left.

    With γ = 1 there is no such bound, so the change itself must be 1,000 times smaller.
    """
    change = np.abs(values - previous).max()
    horizon = gamma / (1 - gamma) if gamma < 1 else 1000
    return bool(change * horizon <= tolerance or change <= 4 * np.spacing(np.abs(values).max()))


def _process_with_values(mdp: MDP, policy: np.ndarray, gamma: float) -> RewardProcess:
    """The policy's reward process, refused if its values are not defined."""
    process = reward_process(mdp, policy)
    if check_gamma(gamma) == 1:
        endless = endless_states(process.transitions, process.endings > 0)
        if endless.any():
            raise UserError(
                "gamma = 1 needs episodes that end, but this policy never ends from state "
                f"{mdp.state_names[endless.argmax()]!r}."
            )
    return process


def _sample_actions(cumulative: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """One action [N] from each row of cumulative probabilities [N, A]."""
    return (cumulative > rng.random((len(cumulative), 1)) * cumulative[:, -1:]).argmax(axis=1)
