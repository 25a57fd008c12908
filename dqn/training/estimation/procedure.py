"""From a policy and a log to an `Estimate`."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from dqn.common.errors import UserError
from dqn.data import Log
from dqn.data.holdout import FEWEST_TRANSITIONS, Split
from dqn.networks.critic import Critic
from dqn.training.estimation.correction import Corrected, Residuals, Starts, corrected, interval
from dqn.training.estimation.endings import discounted_return, unknown_endings
from dqn.training.estimation.limits import NoEstimate
from dqn.training.estimation.one_step import doubly_robust
from dqn.training.estimation.regression import fit_critic
from dqn.training.estimation.result import MUCH_UNSUPPORTED, Estimate
from dqn.training.estimation.support import hardly_held
from dqn.training.estimation.transitions import Read, Transitions, Values, rows_of

UPDATES = 1000
_MOST_STEPS, _ROWS_SURVEYED = 100_000, 20_000
_ACTIONS_TOLD_APART, _FEWEST_AGREEING = 32, 30
_ROUNDING = 1e-5  # of a value: float32 holds the discount to 1e-7, which adds up over the horizon


def obstacle(log: Log, split: Split, gamma: float, endless: bool = False) -> str | None:
    """Why there can be no estimate, if that is so."""
    if len(np.unique(split.piece[split.estimate])) > 1:
        return unknown_endings(log, gamma, endless)
    if not split.learn.any():
        return "the data holds a single step."
    small = log.transitions < FEWEST_TRANSITIONS
    return (
        "the policy has learnt from this data, and took the actions that were lucky there, so an "
        "estimate from it would be too high. Estimate it on other data, or train on "
        + (f"{FEWEST_TRANSITIONS} steps or more." if small else "this with holdout.estimate=0.2.")
    )


@torch.no_grad()
def estimate(
    policy: Values,
    data: Transitions,
    seed: int = 0,
    updates: int = UPDATES,
    critic: Critic | None = None,
) -> Estimate:
    """The policy's value, from the rows that had no say in it. There must be no `obstacle`.

    Args:
        policy: From raw stacked observations to values [B, A]. The best legal action is the one
            that is judged.
        data: The log.
        seed: Of the fit. Torch's generators are left as they were.
        updates: Of the fit.
        critic: The policy's, if one has been fitted to the rows that it learnt from.

    Raises:
        NoEstimate: The log hardly ever takes the policy's factored action.
    """
    log, split, chosen = data.log, data.split, data.choices(policy)
    agrees = data.agrees(chosen)[split.estimate]
    if chosen.ndim > 1 and (count := int(agrees.sum())) < _FEWEST_AGREEING:
        raise NoEstimate(
            f"only {count} of the {len(agrees):,} steps that can judge the policy take its action "
            "in every dimension, so nothing would check the critic's guess. Play it instead."
        )
    if split.learn.sum() >= split.estimate.sum():
        known = split.learn
        critics = [(critic or fit_critic(data, chosen, known, updates, seed), split.estimate)]
    else:  # Each half corrects a critic that has not seen it.
        known = ~log.last
        odd = np.zeros(len(log), bool)
        odd[split.estimate] = np.unique(split.piece[split.estimate], return_inverse=True)[1] % 2
        halves = odd, split.estimate & ~odd
        critics = [(fit_critic(data, chosen, known & ~h, updates, seed), h) for h in halves]
    parts = [value_on(data, own, chosen, flags) for own, flags in critics]
    value, low, high = interval(parts, *_extreme_errors(data, critics[0][0], chosen))
    if not np.isfinite([low, high]).all():
        raise UserError("the estimate diverged. Numbers beyond 1e15 in the data can cause that.")
    rows = rows_of(split.estimate, _ROWS_SURVEYED)
    rare = hardly_held(data, chosen, known, rows, updates, seed)
    unsupported, slack = float(rare.double().mean()), abs(value) * _ROUNDING
    return Estimate(
        value,
        low - slack,
        high + slack,
        data.gamma,
        *discounted_return(log, data.gamma),
        unsupported,
        agreement=float(agrees.double().mean()),
        transitions=int(split.estimate.sum()),
        episodes=len(np.unique(log.first.cumsum()[split.estimate])),
        warnings=tuple(_warnings(log, unsupported)),
        notes=(*_notes(log, split), *log.notes),
    )


def value_on(data: Transitions, critic: Critic, chosen: Tensor, flags: np.ndarray) -> Corrected:
    """The value of the policy `chosen` [R], from rows `flags` [R] that `critic` has not seen."""
    if _has_chances(data.log):
        rows = rows_of(flags)
        weight = data.agrees(chosen)[rows] / torch.tensor(data.log.probability)[rows].double()
        value, reward = data.read(critic, rows, chosen[rows]).value, data.steps_from(rows)[1]
        return doubly_robust(value, reward, weight, data.piece[rows], float(critic.spread))
    rows = rows_of(flags & data.agrees(chosen).numpy(), _MOST_STEPS)
    # A log of few episodes has no first observations to spare.
    starts = rows_of(data.log.first & (flags | (not data.split.by_episode)), _MOST_STEPS)
    after, reward, discount = data.steps_from(rows)
    every = torch.cat([rows, after, starts])
    read = data.read(critic, every, chosen[every])
    sizes = [len(rows), len(rows), len(starts)]
    value, next_value, start_value = read.value.split(sizes)
    error = reward + discount * next_value - value
    typical = float(error.square().mean().sqrt().nan_to_num(0))
    horizon = len(rows) / (float((1 - discount).sum()) or 1.0)
    features = _features(read, chosen[every], max(float(critic.spread), typical), typical * horizon)
    here, there, first = features.split(sizes)
    steps = Residuals(here, there, error, discount.double(), data.piece[rows])
    return corrected(steps, Starts(first, start_value, data.piece[starts]))


def _has_chances(log: Log) -> bool:
    """Over many steps their product would be too noisy, so they serve only single decisions."""
    return log.probability is not None and bool(log.terminal[1:][~log.last[:-1]].all())


def _features(read: Read, actions: Tensor, spread: float, drift: float) -> Tensor:
    """The ways [N, F] in which the critic may be off.

    Its level may be off by its own size, or by the `drift` that its errors could add up to. Its
    slope, each action and its own features may each cause errors of about the values' `spread`.
    """
    value = read.value[:, None]
    level = value.square().mean().add(spread**2 + drift**2).sqrt().expand_as(value)
    combinations = actions.unique(return_inverse=True, dim=0 if actions.ndim > 1 else None)[1]
    kinds = combinations % _ACTIONS_TOLD_APART
    own = (read.features - read.features.mean(0)).double()
    own *= spread / own.square().sum(1).mean().sqrt().clamp(min=1e-3)
    return torch.cat([level, value - value.mean(), spread * functional.one_hot(kinds), own], 1)


def _extreme_errors(data: Transitions, critic: Critic, chosen: Tensor) -> tuple[float, float]:
    rows = rows_of(~data.log.last, _MOST_STEPS)
    errors = data.targets(critic, rows, chosen) - data.read(critic, rows, data.action[rows]).value
    return float(errors.min()), float(errors.max())


def _notes(log: Log, split: Split) -> Iterator[str]:
    if _has_chances(log):
        yield "it is doubly robust, by the logged probabilities of the actions"
    elif log.probability is not None:
        yield "the actions' probabilities are not used, since episodes have more than one step"
    if split.learn.any():
        yield (
            f"the policy has learnt from this data, so it is judged on the "
            f"{split.estimate.sum() / log.transitions:.0%} of it that had no say in the policy"
        )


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
