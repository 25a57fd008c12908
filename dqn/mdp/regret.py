"""How much return a policy gives up."""

import numpy as np

from dqn.mdp.control import Solution
from dqn.mdp.graphs import endless_states, steps_from
from dqn.mdp.linear import IllConditionedError, solve_values
from dqn.mdp.model import MDP
from dqn.mdp.policies import reward_process

ALMOST_UNDISCOUNTED = 1 - 1e-12


def regret(mdp: MDP, policy: np.ndarray, optimal: Solution) -> float:
    """Σ_s start(s)·(V*(s) − V^π(s)), at the discount of `optimal`; exactly 0 for an optimal policy.

    With γ = 1, a loop that never ends is worth 0 if it pays nothing. Otherwise its return has no
    finite limit, and a policy that may enter it has infinite regret.
    """
    transitions, rewards, endings = reward_process(mdp, policy)
    counted = np.isfinite(steps_from(transitions, mdp.start > 0))
    if optimal.gamma == 1:
        endless = counted & endless_states(transitions, endings > 0)
        if rewards[endless].any():
            return np.inf
        counted &= ~endless
    value = 0.0
    if counted.any():
        transitions, rewards = transitions[counted][:, counted], rewards[counted]
        try:
            values = solve_values(transitions, rewards, optimal.gamma)
        except IllConditionedError:
            # A poor policy can take longer to end than floating point can tell from for ever.
            values = solve_values(transitions, rewards, min(optimal.gamma, ALMOST_UNDISCOUNTED))
        value = float(mdp.start[counted] @ values)
    shortfall = optimal.start_value - value
    rounding = 1e-9 * float(mdp.start @ np.abs(optimal.values))
    rounding += 1e-14 * float(np.abs(optimal.values).max())
    return shortfall if shortfall > rounding else 0.0
