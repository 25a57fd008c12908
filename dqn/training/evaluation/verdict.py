"""One line on a run that has gone wrong. Every test is a ratio, so units do not count."""

import math
import statistics
from dataclasses import dataclass

from dqn.training.evaluation.results import Moments, Scores, shown

_LEAST_EPISODES = 5  # Fewer say too little of their own spread.
_NEGLIGIBLE = 0.25  # a gain, in standard deviations of one episode's gain
_LARGE_FALL = 0.3  # of what the best policy had gained over random play
# n-step returns of an exploring policy are biased, and a good policy's values are often half off.
_FAR_OFF = 4.0  # times
_MANY_HORIZONS = 2.5  # An episode's last reward then counts for less than a tenth.
_UNSTICK = (
    "Try effort=4, or memory=gru if different places look alike. Moves that change nothing need a "
    "mask or dead_moves=true."
)


def _doubt(std: float, episodes: int) -> float:
    """How far chance can move a mean: 3 standard errors of a few episodes, and 2 of many."""
    if episodes < _LEAST_EPISODES:
        return math.inf
    return (2 + _LEAST_EPISODES / episodes) * std / math.sqrt(episodes)


def _is_ahead(gain: Moments) -> bool:
    """Whether the episodes show that there is a gain."""
    return gain.mean > _doubt(gain.std, gain.size)


def _gains_nothing(gain: Moments, training: Moments) -> bool:
    """Whether the episodes show that there is no gain to speak of. Showing nothing is not that."""
    # A few episodes may all have missed a rare prize, which those of training have met.
    at_most = gain.mean + _doubt(max(gain.std, training.std), gain.size)
    return gain.mean <= (gain.error or 0) and at_most <= _NEGLIGIBLE * gain.std


def is_close(agent: Scores, random: Scores, training: Moments) -> bool:
    """Whether it takes more episodes to tell if the agent is better than random play."""
    gain = Moments.of_gains(agent.returns, random.returns)
    return not (_is_ahead(gain) or _gains_nothing(gain, training))


@dataclass(frozen=True)
class Outcome:
    """One seed's run, at its end. All `Scores` are of the same instances, from the first on."""

    steps: int
    updates: int
    gamma: float
    final: Scores
    best: Scores
    best_step: int
    random: Scores
    training: Moments  # the latest episodes
    predicted: float  # NaN where values do not aim at the greedy policy's returns
    obtained: float


def verdict(outcome: Outcome) -> str | None:
    """What went wrong, its likely cause and the next thing to try; nothing without evidence."""
    final, best, random = outcome.final, outcome.best, outcome.random
    longer = f"total_steps={5 * outcome.steps}"
    if not outcome.updates:
        return (
            "The agent made no update, because the run ended before learning was due to start. "
            "Raise total_steps, or lower warmup_steps."
        )
    if _fell(outcome):
        return (
            f"The agent ended well below its best, {shown(best.return_mean, None, best.capped)} at "
            f"step {outcome.best_step:,}, so learning is probably unstable. Use the best policy "
            "(--best), or try a lower lr."
        )
    gain = Moments.of_gains(final.returns, random.returns)
    # Episodes that are all cut before the reward at their end score alike, however they are played.
    if _gains_nothing(gain, outcome.training) and (gain.std or gain.mean or not final.cut):
        if final.cut and not random.cut:
            return (
                f"{final.capped} of the agent's {len(final.returns)} episodes did not end, though "
                f"all of random play's did. It probably goes round in circles. {_UNSTICK}"
            )
        found = (
            f"The agent is no better than random play (it gains "
            f"{shown(gain.mean, gain.error, final.capped + random.capped)} over {gain.size} "
            "episodes)."
        )
        return f"{found} {_why_no_gain(outcome)}"
    if _values_are_off(outcome, gain):
        found = (
            f"The agent predicts values of {outcome.predicted:.4g}, but obtains "
            f"{outcome.obtained:.4g}."
        )
        if abs(outcome.predicted) < abs(outcome.obtained):
            return f"{found} Its values have probably not had time to grow. Try {longer}."
        return f"{found} Errors are probably feeding on themselves. Try a lower lr or gamma."
    return None


def _why_no_gain(outcome: Outcome) -> str:
    final, training, gamma = outcome.final, outcome.training, outcome.gamma
    longer = f"total_steps={5 * outcome.steps}"
    if training.size > 1 and training.std == 0:
        return (
            "Its training episodes all score the same, so it has had nothing to learn from. If a "
            f"higher score is possible, it has not found the way: try {longer}, or give rewards "
            "along the way."
        )
    if _leads(training, final) and _leads(training, outcome.random):
        return (
            f"In training it scores {training.mean:.4g}, so it probably gets stuck without its "
            f"random moves. {_UNSTICK}"
        )
    length = statistics.mean(final.lengths)
    if gamma and length * (1 - gamma) > _MANY_HORIZONS:
        return (
            f"Its episodes last about {length:,.0f} steps, and with gamma={gamma:g} it looks only "
            f"about {1 / (1 - gamma):,.0f} steps ahead. If an action pays or costs later than "
            f"that, try gamma={round(1 - float(f'{0.25 / length:.0e}'), 10)} n_step=8. Otherwise "
            f"try {longer}."
        )
    return (
        "It has probably had too few steps, or its observation lacks something that it needs. "
        f"Try {longer} first, or effort=4 if steps are dear."
    )


def _leads(training: Moments, other: Scores) -> bool:
    doubts = _doubt(training.std, training.size), _doubt(other.return_std, len(other.returns))
    return training.mean - other.return_mean > math.hypot(*doubts)


def _fell(outcome: Outcome) -> bool:
    fall = Moments.of_gains(outcome.best.returns, outcome.final.returns)
    gain = Moments.of_gains(outcome.best.returns, outcome.random.returns)
    return _is_ahead(fall) and _is_ahead(gain) and fall.mean > _LARGE_FALL * gain.mean


def _values_are_off(outcome: Outcome, gain: Moments) -> bool:
    predicted, obtained, final = outcome.predicted, outcome.obtained, outcome.final
    if math.isnan(predicted + obtained):
        return False
    # Rare large rewards may be missing from a few episodes, so other episodes speak for the noise.
    std = max(final.return_std, outcome.random.return_std, outcome.training.std)
    noise = _doubt(std, len(final.returns))
    # Values near 0 differ by any factor, so the gap must also matter beside what is at stake.
    length = sum(final.lengths) / len(final.lengths)
    stake = abs(gain.mean) / max(1.0, length * (1 - outcome.gamma))
    size = max(abs(predicted), abs(obtained))
    return abs(predicted - obtained) > max((1 - 1 / _FAR_OFF) * size, noise, stake / 2)
