"""The checks that look into an update. They change the agent, which is thrown away after."""

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map_only

from dqn.api.checking.miniature import train_until
from dqn.common.errors import FaultyPart
from dqn.learners import DeepLearner
from dqn.replay import Batch, Replay
from dqn.training.loop import Loop

_FAINT = 1e-6
_UPDATES_FIRST = 4  # Until the first, all values are 0 and have no gradient.


def watch_draws(replay: Replay) -> None:
    """From now on, raise if a row that starts no transition is drawn with any weight."""
    sample, ring = replay.sampler.sample, replay.ring

    def watched() -> tuple[Tensor, Tensor | None]:
        rows, weights = sample()
        counts = True if weights is None else weights.view_as(rows) > 0
        if (~ring.can_start(rows) & counts).any():
            raise FaultyPart(
                "the sampler drew a row that starts no transition: it holds an episode's last "
                "observation, or nothing yet. Draw only rows that `admit` has shown as valid."
            )
        return rows, weights

    replay.sampler.sample = watched  # type: ignore[method-assign]


def require_no_gradient_in_targets(loop: Loop) -> None:
    """A gradient that comes through a target reaches `next_obs`, in proportion to the discount.

    One that is meant to reach it, as in a model of the next state, does not fade with the discount.
    """
    learner = train_until(loop, _UPDATES_FIRST).learner
    if not isinstance(learner, DeepLearner):
        return
    learner.network.eval()  # so that no gradient passes through the statistics of a batch
    if (lagging := learner.target_network.network).is_target:  # No gradient can change that one.
        lagging.torso.register_forward_pre_hook(
            lambda torso, inputs: tree_map_only(Tensor, Tensor.detach, inputs)
        )
    learn = learner.learn

    def probed(batch: Batch, weights: Tensor | None) -> Tensor:
        faint = torch.arange(len(batch.reward)) % 2 == 0
        discount = torch.where(faint, _FAINT * batch.discount, batch.discount)
        next_obs = tree_map_only(Tensor, _as_leaf, batch.next_obs)
        priorities = learn(batch._replace(next_obs=next_obs, discount=discount), weights)
        for leaf in tree_leaves(next_obs):
            if leaf is not None and leaf.grad is not None:
                faded, whole = (leaf.grad[rows].norm() for rows in (faint, ~faint))
                if 0 < faded < whole * _FAINT**0.5:
                    raise FaultyPart(
                        "gradients flow through a target, into the value of `next_obs`. Make it "
                        "under torch.no_grad(), or pass it to `self.fit`, which detaches it."
                    )
        return priorities

    learner.learn = probed  # type: ignore[method-assign]
    train_until(loop, learner.updates + 2)


def _as_leaf(tensor: Tensor) -> Tensor:
    return tensor.detach().requires_grad_(tensor.is_floating_point())
