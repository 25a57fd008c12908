"""What a learner gets from replay."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils._pytree import tree_map, tree_map_only

from dqn.networks import Population


class Window(NamedTuple):
    """The K steps that follow each row of a batch. Index 0 is the row itself.

    Step k leads from `obs[:, k]` by `action[:, k]` to `obs[:, k + 1]`, and earns `reward[:, k]`.
    Past an episode's end the window holds other data, which `valid` tells apart.

    Attributes:
        obs: The observations, each in the form of the batch's, [B, K + 1, ...].
        action: The actions taken on them, [B, K + 1].
        mask: Which of the A actions are legal on them, [B, K + 1, A], or None.
        extras: What parts stored with them, by name, each [B, K + 1, ...].
        reward: [B, K].
        discount: γ, or 0 where the episode terminated, or −γ where the turn passed, [B, K].
        valid: Whether the step belongs to the row's episode, [B, K].
        reach: How many steps the row's return may cover, [B]. It is `n_step`, or less where an
            episode or a return is cut.
    """

    obs: Any
    action: Tensor
    mask: Tensor | None
    extras: dict[str, Tensor]
    reward: Tensor
    discount: Tensor
    valid: Tensor
    reach: Tensor

    def first(self, steps: int) -> "Window":
        """Its first `steps` steps."""
        seen = tree_map_only(Tensor, lambda x: x[:, : steps + 1], tuple(self[:4]))
        reward, discount, valid = (x[:, :steps] for x in (self.reward, self.discount, self.valid))
        return Window._make((*seen, reward, discount, valid, self.reach))

    def transitions(self) -> "Batch":
        """Each of its steps as a transition: B · K rows, with those of one window together."""
        obs, action, mask, extras = tree_map_only(
            Tensor, lambda x: x[:, :-1].flatten(0, 1), tuple(self[:4])
        )
        next_obs, next_action, next_mask = tree_map_only(
            Tensor, lambda x: x[:, 1:].flatten(0, 1), tuple(self[:3])
        )
        reward, discount = self.reward.flatten(), self.discount.flatten()
        return Batch(
            obs, action, reward, discount, next_obs, next_action, mask, next_mask, None, extras
        )


class Batch(NamedTuple):
    """B transitions of m steps each. m is `n_step`, or less where an episode or a return is cut.

    A row's target is `reward + discount ·` the value of `next_obs`. Under a `returns=` option that
    reads the window, m is 1.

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
        extras: What parts stored on acting on `obs`, by name, each [B, ...].
        window: The steps that follow, one by one, or None if no part has asked for them.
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
    extras: dict[str, Tensor] = {}  # noqa: RUF012 (A tuple's default is never changed.)
    window: Window | None = None

    def map_obs(self, change: Callable[[Any], Any]) -> "Batch":
        """The batch, with all of its observations passed through `change`, as [rows, ...]."""
        obs, next_obs = (None if x is None else change(x) for x in (self.obs, self.next_obs))
        if (window := self.window) is not None:
            shape = window.action.shape[:2]
            changed = change(tree_map(lambda x: x.flatten(0, 1), window.obs))
            window = window._replace(obs=tree_map(lambda x: x.unflatten(0, shape), changed))
        return self._replace(obs=obs, next_obs=next_obs, window=window)

    def encoded(
        self, encode: Callable[[Any], Any], online: Population, target: Population
    ) -> "Batch":
        """The batch with the networks' inputs in place of raw frames. Only sequences need more."""
        return self.map_obs(encode)

    def with_demonstrated(self, flag: bool) -> "Batch":
        return self._replace(demonstrated=torch.full_like(self.reward, flag, dtype=torch.bool))


def moved(tree: Any, device: Any) -> Any:
    """`tree`, such as a `Batch`, with each tensor in it on `device`."""
    return tree_map_only(Tensor, lambda tensor: tensor.to(device), tree)
