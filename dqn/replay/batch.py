"""What goes into the ring, and what comes out of it."""

from typing import Any, NamedTuple

from torch import Tensor
from torch.utils._pytree import tree_map_only


class Timestep(NamedTuple):
    """One tick of all envs: what they show, and what came with it."""

    frames: tuple[Tensor, ...]
    reward: Tensor  # in a two-player game, that of the player who moved
    terminal: Tensor  # nothing is bootstrapped from here
    last: Tensor  # the episode ends here, so no transition starts here
    first: Tensor
    mask: Tensor | None
    passed: Tensor | None = None  # in a two-player game: it is now the other player's turn


class Batch(NamedTuple):
    """B transitions of m steps each. m is `n_step`, or less where an episode or a return is cut.

    A row's target is `reward + discount ·` the value of `next_obs`.

    Attributes:
        obs: The observations as floats: vectors [B, D], images [B, C, H, W], or a dict of these.
        action: The index of the action taken, [B].
        reward: The discounted sum of the m rewards, [B].
        discount: `gamma` to the power m, or 0 if the episode terminated, [B]. It is negative
            where `next_obs` is the other player's view of a two-player game.
        next_obs: The observations m steps later, in the form of `obs`.
        next_action: The index of the action taken on `next_obs`, [B].
        mask: Which of the A actions are legal on `obs`, [B, A], or None if the env has no masks.
        next_mask: The same for `next_obs`.
        demonstrated: Which rows come from demonstrations, [B], or None if the run has none.
    """

    obs: Any
    action: Tensor
    reward: Tensor
    discount: Tensor
    next_obs: Any
    next_action: Tensor
    mask: Tensor | None
    next_mask: Tensor | None
    demonstrated: Tensor | None = None


class Rows(NamedTuple):
    """One tick's rows, as [members, envs], and which of them start a transition."""

    rows: Tensor
    valid: Tensor


def moved(tree: Any, device: Any) -> Any:
    """`tree`, such as a `Batch`, with each tensor in it on `device`."""
    return tree_map_only(Tensor, lambda tensor: tensor.to(device), tree)
