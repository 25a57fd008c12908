"""Corrects a critic by steps that it has not seen, and says how far the result may be off.

Of the steps on which the log took the policy's action, δ = r + γ V(s') − V(s) is the critic's
error. The policy's value is the mean of V over first observations plus Σ wδ, where w says how much
more often the policy is in s than these steps are. Least-squares TD on features of s finds w. The
result is doubly robust: it is right if the features can express either w or the error of V.
"""

import math
from collections.abc import Sequence
from statistics import NormalDist, fmean
from typing import NamedTuple

import torch
from torch import Tensor

_RIDGES = torch.logspace(-8, 4, 25, dtype=torch.float64)  # as shares of one step's features
# Noise is measured, and the error that a ridge leaves is only bounded. So that counts double.
_UNDERSMOOTHING = 2
_TAIL = 0.025  # of a 95% interval, on each side


class Residuals(NamedTuple):
    """N steps with the policy's action.

    Attributes:
        features: ψ(s), [N, F]. They are scaled so that V is off by ψ · c, with c up to about ±1.
        next_features: ψ(s'), [N, F].
        error: δ, [N].
        discount: γ, or 0 at an end, [N].
        piece: The index of each step's episode or stretch, [N].
    """

    features: Tensor
    next_features: Tensor
    error: Tensor
    discount: Tensor
    piece: Tensor


class Starts(NamedTuple):
    """M first observations: their ψ [M, F], their V [M], and the index of their piece [M]."""

    features: Tensor
    value: Tensor
    piece: Tensor


class Corrected(NamedTuple):
    """An estimate, and the sources of its error.

    Attributes:
        value: The estimate.
        influence: How far each step or start has moved it, [N + M].
        slope: How that would change if all true values were higher by 1, [N + M].
        piece: The piece of each, [N + M].
        unknown: The standard deviation of that part of the critic's error which no step shows.
        weight: The w of a typical step.
    """

    value: float
    influence: Tensor
    slope: Tensor
    piece: Tensor
    unknown: float
    weight: float


def corrected(steps: Residuals, starts: Starts) -> Corrected:
    """Every tensor but the indices is float64."""
    here, error = steps.features, steps.error
    change = here.addcmul(steps.next_features, steps.discount[:, None], value=-1)
    system, gram, wanted = here.T @ change, here.T @ here, starts.features.mean(0)
    size = float(starts.features.square().sum(1).mean()) or 1.0
    noise = float(error.square().mean().nan_to_num(0))
    # The errors δ are noise plus change · c, so they bound the variance of c. One step more, with
    # the full c, keeps a few lucky steps from saying that the critic is exact.
    shown = float((noise / change.square().sum(1).mean()).nan_to_num(1))
    doubt = min(1.0, shown + 1 / (len(error) + 1))

    def inverse(ridge: Tensor) -> Tensor:
        return torch.linalg.inv_ex(system + ridge * size * torch.eye(len(system))).inverse

    def squared_error(ridge: Tensor) -> float:
        """A higher ridge makes w less noisy, and leaves more of the critic's error in."""
        dual = wanted @ inverse(ridge)
        left = doubt * (wanted - dual @ system).square().sum()
        total = noise * dual @ gram @ dual + _UNDERSMOOTHING**2 * left
        return float(total.nan_to_num(math.inf))

    solve = inverse(min(_RIDGES, key=squared_error))
    dual, amounts = wanted @ solve, solve @ (here.T @ error)
    weights, values = here @ dual, starts.value + starts.features @ amounts
    # The jackknife: by Sherman and Morrison, this is exactly what leaving each step out would do.
    leverage = ((change @ solve) * here).sum(1)
    by_step = weights * (error - change @ amounts) / (1 - leverage)
    by_start = (values - values.mean()) / max(len(values) - 1, 1)
    usual = (weights.abs() @ steps.discount / weights.abs().sum()).nan_to_num(0)
    return Corrected(
        float(values.mean()),
        torch.cat([by_step, by_start]),
        torch.cat([weights * (steps.discount - usual), torch.zeros_like(by_start)]),
        torch.cat([steps.piece, starts.piece]),
        float((wanted - dual @ system).norm()) * math.sqrt(doubt),
        float((weights.square().sum() / weights.abs().sum()).nan_to_num(0)),
    )


def interval(parts: Sequence[Corrected], least: float, most: float) -> tuple[float, float, float]:
    """The mean of estimates from separate rows, and the two ends of its 95% interval.

    `least` and `most` are the most extreme errors δ that the whole log holds.
    """
    values, influences, slopes, pieces, unknowns, weights = zip(*parts, strict=True)
    value, piece = fmean(values), torch.cat(pieces)
    influence, slope = torch.cat(influences) / len(parts), torch.cat(slopes) / len(parts)

    def reach(higher: float) -> float:
        by_chance = margin(influence + higher * slope, piece)
        return math.hypot(by_chance, NormalDist().inv_cdf(1 - _TAIL) * fmean(unknowns))

    # A spread cannot show a rare outcome that these steps happen to lack. One that was due k times
    # is missed with a chance of exp(−k), which bounds k, as in the rule of three.
    missed = -math.log(_TAIL) * fmean(weights) / len(parts)
    # The more an episode is worth, the more its ending costs. So each end of the interval also
    # gets the spread that would hold if the truth were there, as in Fieller's interval of a ratio.
    plain = reach(0)
    down, up = max(plain, reach(-plain), -least * missed), max(plain, reach(plain), most * missed)
    return value, value - down, value + up


def margin(influence: Tensor, piece: Tensor) -> float:
    """The 95% margin of a sum whose terms have the errors `influence` [N], about a mean of 0.

    Terms of one `piece` [N] may depend on each other. Where a few pieces make most of the variance
    it is itself uncertain, so Student's t gets Satterthwaite's degrees of freedom.
    """
    pieces, index = piece.unique(return_inverse=True)
    squares = influence.new_zeros(len(pieces)).index_add_(0, index, influence).square()
    if not (variance := float(squares.sum())):
        return 0.0
    doubt = float((squares / variance - 1 / len(pieces)).square().sum())
    freedom = max(1, min(len(pieces) - 1, 2 / max(doubt, 1e-12)))
    from scipy.special import stdtrit  # Here, since every run imports this file.

    return float(stdtrit(freedom, 1 - _TAIL)) * math.sqrt(variance)
