"""A model as an agent meets it: with rewards clipped, or through a stack of observations."""

import numpy as np

from dqn.common.errors import UserError
from dqn.mdp.model import MDP, Outcomes

MAX_STACKED_OUTCOMES = 300_000


def with_clipped_rewards(mdp: MDP) -> MDP:
    """Each outcome's reward is cut to [−1, 1], which is not the same as cutting their mean."""
    outcomes = mdp.outcomes._replace(reward=mdp.outcomes.reward.clip(-1, 1))
    return MDP(mdp.state_names, mdp.action_names, outcomes, mdp.start)


def over_stacks(mdp: MDP, depth: int) -> tuple[MDP, np.ndarray]:
    """The model whose states are the last `depth` states seen, and those stacks as [S', depth].

    A stack has its oldest state first, and zeros before the episode's start.
    """
    if depth == 1:
        return mdp, np.arange(mdp.num_states)[:, None]
    starts = np.flatnonzero(mdp.start)
    stacks = [(0,) * (depth - 1) + (state,) for state in starts.tolist()]
    numbers = {stack: number for number, stack in enumerate(stacks)}
    rows = []
    for number, stack in enumerate(stacks):  # The list grows meanwhile.
        pair = stack[-1] * mdp.num_actions
        listed = slice(mdp.first_outcome[pair], mdp.first_outcome[pair + mdp.num_actions])
        columns = (column[listed].tolist() for column in mdp.outcomes)
        for old_pair, probability, state, reward, ends in zip(*columns, strict=True):
            following = stack if ends else (*stack[1:], state)
            if following not in numbers:
                numbers[following] = len(stacks)
                stacks.append(following)
            new_pair = number * mdp.num_actions + old_pair - pair
            rows.append((new_pair, probability, numbers[following], reward, ends))
        if len(rows) > MAX_STACKED_OUTCOMES:
            raise UserError(f"stacks of {depth} frames make too many states to solve.")
    start = np.zeros(len(stacks))
    start[: len(starts)] = mdp.start[starts]
    names = [mdp.state_names[stack[-1]] for stack in stacks]
    return MDP(names, mdp.action_names, Outcomes.from_rows(rows), start), np.array(stacks)
