"""Fits a `Critic` to some rows of a log, and keeps it from learning them by heart."""

import contextlib
import copy
import math
from collections.abc import Callable, Iterator

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from dqn.networks.critic import Critic
from dqn.optimizers.unguarded import unguarded
from dqn.training.estimation.fitted_q import backed_up
from dqn.training.estimation.transitions import Transitions, rows_of
from dqn.values import at, only_legal, per_row

_BATCH_SIZE, _LR = 256, 4e-3
_CHECKED_EVERY, _MOST_CHECKED = 6, 8192  # pieces, and rows
_GROWTH = 1.3  # of the number of updates, from one check to the next

Loss = Callable[[Tensor, Tensor], Tensor]  # from outputs [B, A] and places in the rows [B] to [B]


@torch.no_grad()
def fit_critic(
    data: Transitions, chosen: Tensor, flags: np.ndarray, updates: int, seed: int
) -> Critic:
    """Q(s, a): the return of taking a, and from then on the policy's actions, `chosen` [R].

    Backups need a close fit, or their errors add up, and so they also fit the rows' noise. The
    critic learns their result in one regression, where a looser fit costs little.

    Args:
        data: The log.
        chosen: The policy's action on each of its rows, [R].
        flags: The rows to learn from, [R].
        updates: Of the backups. The regression makes half as many.
        seed: Of both.
    """
    with _seeded(seed, data.device):
        rows = rows_of(flags)
        targets, actions = backed_up(data, chosen, rows, updates), data.action[rows]
        spread = float(targets.double().std(correction=0))
        critic = Critic(data.log.spaces, float(targets.double().mean()), spread)

        def loss(q: Tensor, places: Tensor) -> Tensor:
            taken = per_row(at(q, actions[places]))
            return ((taken - targets[places]) / (spread or 1.0)).square()

        return _fitted(critic, loss, data, rows, math.ceil(updates / 2))


@torch.no_grad()
def fit_clone(data: Transitions, flags: np.ndarray, updates: int, seed: int) -> Critic:
    """The logits of the policy that made the log, with the arguments of `fit_critic`."""
    with _seeded(seed, data.device):
        rows = rows_of(flags)

        def loss(logits: Tensor, places: Tensor) -> Tensor:
            legal = only_legal(logits, data.ring.mask(rows[places]))
            return -per_row(at(legal.log_softmax(-1), data.action[rows[places]]))

        return _fitted(Critic(data.log.spaces), loss, data, rows, math.ceil(updates / 3))


@torch.no_grad()
def fit_endings(data: Transitions, rows: Tensor, updates: int, seed: int) -> Critic:
    """The logits of the chance that an action ends the episode, from the steps of `rows` [N]."""
    with _seeded(seed, data.device):
        ended, actions = torch.from_numpy(data.log.terminal)[rows + 1].float(), data.action[rows]

        def loss(logits: Tensor, places: Tensor) -> Tensor:
            taken = per_row(at(logits, actions[places]))
            return functional.binary_cross_entropy_with_logits(
                taken, ended[places], reduction="none"
            )

        network = Critic(data.log.spaces, float(ended.mean().logit()))
        return _fitted(network, loss, data, rows, updates)


def _fitted(network: Critic, loss: Loss, data: Transitions, rows: Tensor, updates: int) -> Critic:
    """With the weights that did best on some pieces of `rows` which it does not learn from."""
    apart = data.piece[rows].unique(return_inverse=True)[1] % _CHECKED_EVERY == 1
    learnt, checked = rows_of(~apart.numpy()), rows_of(apart.numpy(), _MOST_CHECKED)

    def losses(places: Tensor) -> Tensor:
        return loss(network(data.stacks(rows[places])).cpu(), places)

    optimizer = unguarded(torch.optim.Adam, network.to(data.device).parameters(), fused=True)
    least, best, due = math.inf, network.state_dict(), 1.0
    for update in range(1, updates + 1):
        data.check()
        optimizer.param_groups[0]["lr"] = _LR * (1 - (update - 1) / updates)
        optimizer.zero_grad()
        with torch.enable_grad():
            losses(learnt[torch.randint(len(learnt), (_BATCH_SIZE,))]).mean().backward()
        optimizer.step()
        if len(checked) and (update >= due or update == updates):
            network.eval()
            if (total := sum(float(losses(x).sum()) for x in data.in_parts(checked))) <= least:
                least, best = total, copy.deepcopy(network.state_dict())
            network.train()
            due = update * _GROWTH
    network.load_state_dict(best)
    return network.eval().requires_grad_(False)


@contextlib.contextmanager
def _seeded(seed: int, device: torch.device) -> Iterator[None]:
    with torch.random.fork_rng([device] if device.type == "cuda" else []):
        torch.default_generator.manual_seed(seed)
        yield
