"""From a policy and a log to an `Estimate`."""

import functools
import math
from collections.abc import Callable, Iterator

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from dqn.common.errors import UserError
from dqn.data import Log
from dqn.networks import Encoder, QNetwork
from dqn.training.estimation.fitted_q import Reweighted, fit
from dqn.training.estimation.last_layer import Backups, correction
from dqn.training.estimation.result import MUCH_UNSUPPORTED, Estimate
from dqn.training.estimation.support import unsupported_share
from dqn.training.estimation.transitions import Following, Values
from dqn.values import ActionValues

UPDATES = 1000
_MEMBERS = 8
# Student's t for 99%. A bootstrap cannot see the rare events that a log happens to lack, so on
# FrozenLake that for 95% held the exact value in only 25 of 30 cases.
_STUDENTS_T = 3.499
_MOST_ROWS = 200_000  # for each member's least squares, and for its mean over first observations
_CPU = torch.device("cpu")


@torch.no_grad()
def estimate(
    policy: Values,
    log: Log,
    gamma: float,
    seed: int = 0,
    updates: int = UPDATES,
    device: torch.device = _CPU,
    check: Callable[[], None] = lambda: None,
) -> Estimate:
    """Fitted Q evaluation. It leaves torch's generators as they were.

    Args:
        policy: From raw stacked observations on `device` to values [B, A]. The best legal action
            is the one that is judged.
        log: The data.
        gamma: The discount.
        seed: Of the fit.
        updates: Of each network.
        device: Where the policy is, and the networks are trained.
        check: Called often. It may raise an interrupt.
    """
    if gamma == 1 and not log.terminal.any():
        raise UserError("no episode of the data terminates, so with gamma=1 a value has no limit.")
    with torch.random.fork_rng([device] if device.type == "cuda" else []):
        torch.default_generator.manual_seed(seed)
        following = Following(log, gamma, policy, device)
        encoder, sampler = Encoder(log.spaces, rescale=False), Reweighted(_MEMBERS, len(log))
        values = []
        for member, network in enumerate(fit(following, sampler, encoder, updates, device, check)):
            fitted = _Fitted(network, encoder, following, functools.partial(sampler.of, member))
            values.append(fitted.start_value(gamma, check))
        unsupported = unsupported_share(following, encoder, check)
    if not np.isfinite(values).all():
        raise UserError("the estimate diverged. Numbers beyond 1e15 in the data can cause that.")
    mean = float(np.mean(values))
    reach = _STUDENTS_T * float(np.std(values, ddof=1)) * math.sqrt(1 + 1 / _MEMBERS)
    data_value, cut_short = discounted_return(log, gamma)
    agreement = 1 - float(following.departs[following.ring.starts].float().mean())
    figures = data_value, cut_short, unsupported, agreement, log.transitions, log.episodes
    warnings = tuple(_warnings(log, unsupported))
    return Estimate(mean, mean - reach, mean + reach, gamma, *figures, warnings, log.notes)


def discounted_return(log: Log, gamma: float) -> tuple[float, float]:
    """The mean over the log's episodes, and the mean of γ^length over those that were cut short."""
    ends = np.flatnonzero(log.last)
    lengths = ends - log.starts
    steps = np.arange(len(log)) - np.repeat(log.starts, lengths + 1)
    total = np.dot(log.reward, gamma ** (steps - 1).clip(min=0).astype(float))
    return float(total / log.episodes), float(np.mean(gamma**lengths * ~log.terminal[ends]))


def _warnings(log: Log, unsupported: float) -> Iterator[str]:
    if unsupported > MUCH_UNSUPPORTED:
        yield (
            f"the policy {'mostly' if unsupported > 0.5 else 'often'} takes actions that the data "
            f"hardly holds (in {unsupported:.0%} of its states). Their values are guesses, so the "
            "estimate may be far outside its interval."
        )
    if not log.whole:
        yield (
            "the data is loose transitions, not whole episodes. So start_value is a mean over the "
            "first observations of its fragments, and data_value cannot be compared with it."
        )


class _Fitted:
    """One member: its network, and the weights that it gives to rows."""

    def __init__(
        self,
        network: QNetwork,
        encoder: Encoder,
        following: Following,
        weights: Callable[[Tensor], Tensor],
    ) -> None:
        self._network, self._encoder = network, encoder
        self._following, self._weights = following, weights

    def start_value(self, gamma: float, check: Callable[[], None]) -> float:
        following, log = self._following, self._following.log
        sizes = log.spaces.actions.count, self._network.num_features + 1
        last_layer = correction(self._backups(check), *sizes, gamma)
        total = mass = 0.0
        for rows in following.in_parts(_at_most(torch.from_numpy(log.starts))):
            action, weight = following.chosen[rows], self._weights(rows).double()
            q, features = self._read(following.ring.stacks(rows), action)
            total += float(weight @ (q + (features * last_layer[action]).sum(1)))
            mass += float(weight.sum())
        return total / mass

    def _backups(self, check: Callable[[], None]) -> Iterator[Backups]:
        for rows in self._following.in_parts(_at_most(self._following.ring.starts)):
            check()
            batch = self._following.read(rows)
            q, features = self._read(batch.obs, batch.action)
            next_q, next_features = self._read(batch.next_obs, batch.next_action)
            error = batch.reward + batch.discount * next_q - q
            onward = batch.discount, next_features, batch.next_action
            yield Backups(features, batch.action, error, *onward, self._weights(rows))

    def _read(self, stacks: tuple[Tensor, ...], action: Tensor) -> tuple[Tensor, Tensor]:
        """The values [N] of `action`, and the features with a constant, [N, F + 1]."""
        outputs, features = self._network.with_features(self._encoder(stacks))
        q = ActionValues(self._network.head, outputs).atoms_of(action).mean()
        return q.double(), functional.pad(features, (0, 1), value=1.0)


def _at_most(rows: Tensor) -> Tensor:
    return rows if len(rows) <= _MOST_ROWS else rows[torch.randint(len(rows), (_MOST_ROWS,))]
