"""Finds out whether earlier weights do better than the last, on rows that neither learnt from."""

from collections.abc import Sequence

import torch
from torch import Tensor

from dqn.networks.critic import Critic
from dqn.training.estimation.correction import margin
from dqn.training.estimation.support import chances
from dqn.training.estimation.transitions import Transitions, Values, rows_of

_MOST_ROWS = 20_000


@torch.no_grad()
def challenger(
    data: Transitions, chosen: Tensor, critic: Critic, clone: Critic, others: Sequence[Values]
) -> int | None:
    """Which of the `others` most surely improves on a policy, if any does beyond chance.

    Each is judged by what it would gain by taking one step in the policy's place. All meet the
    same rows, so only those on which they differ add noise, and one critic serves for all.

    Args:
        data: The log.
        chosen: The policy's action on each of its rows, [R].
        critic: The policy's.
        clone: The logits of the policy that made the log.
        others: The policies to try.
    """
    rows = rows_of(data.split.choose, _MOST_ROWS)
    taken = data.action[rows]
    error = data.targets(critic, rows, chosen) - data.read(critic, rows, taken).value

    def worth(actions: Tensor) -> tuple[Tensor, Tensor]:
        """Doubly robust (Dudík et al., 2011): where the log took an action, it mends the critic.

        Each dimension of a factored action does so on its own (Swaminathan et al., 2017). That
        adds a term which is the same for all policies.
        """
        value = data.read(critic, rows, actions).value
        chance, rare = chances(data, clone, rows, actions)
        mends = (actions == taken).view(len(rows), -1) * error[:, None] / chance.view(len(rows), -1)
        return value + mends.sum(1), rare.view(len(rows), -1).any(1)

    own, best, surest = worth(chosen[rows])[0], None, 0.0
    for index, other in enumerate(others):
        value, rare = worth(data.choices(other, rows))
        # What the critic says of an action that the log hardly holds is a guess, and earns nothing.
        gains = torch.where(rare, (value - own).clamp(max=0), value - own)
        sure = float(gains.sum()) - margin(gains - gains.mean(), data.piece[rows])
        if sure > 0 and sure >= surest:  # Of equals, the later.
            best, surest = index, sure
    return best
