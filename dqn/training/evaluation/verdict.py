"""One line on a run that has gone wrong. Every test is a ratio, so units do not count."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

CLEAR = 3.0  # standard errors
_LIKELY = 1.65  # standard errors; an agent that plays at random passes this once in twenty
_LARGE_FALL = 0.3  # of what the best policy had gained over random play
# n-step returns of an exploring policy are biased, and a good policy's values are often half off.
_FAR_OFF = 4.0  # times


class Sample(NamedTuple):
    """The returns of some episodes."""

    mean: float
    std: float  # the estimate for one episode; 0 if there is only one
    size: int

    @classmethod
    def of(cls, returns: Sequence[float]) -> "Sample":
        std = float(np.std(returns, ddof=1)) if len(returns) > 1 else 0.0
        return cls(float(np.mean(returns)) if returns else 0.0, std, len(returns))


def beats_random(agent: Sample, random: Sample, errors: float) -> bool:
    """Whether the agent is ahead by more than so many standard errors."""
    # An agent that is no better would spread as random play does. A good one may spread far more.
    std = random.std if random.size > 1 else agent.std
    return agent.mean - random.mean > errors * std * math.sqrt(1 / agent.size + 1 / random.size)


def is_close(agent: Sample, random: Sample, training: Sample) -> bool:
    """Whether more episodes could change the comparison with random play."""
    # A few episodes may all have missed a rare prize, which those of training have met.
    spread = agent._replace(std=max(agent.std, training.std))
    if beats_random(agent, random, CLEAR) or beats_random(random, spread, CLEAR):
        return False
    return bool(spread.std or random.std)


@dataclass(frozen=True)
class Outcome:
    """One seed's run, at its end."""

    steps: int
    updates: int
    gamma: float
    final: Sample  # with any episodes that were added to settle the comparison with random play
    best: Sample
    best_step: int
    random: Sample
    training: Sample  # the latest episodes
    length: float  # the mean in the final evaluation
    value_episodes: int  # how many are behind the next two
    predicted: float  # NaN where values do not aim at the greedy policy's returns
    obtained: float


def verdict(outcome: Outcome) -> str | None:
    """What went wrong, its likely cause and the next thing to try; nothing for a healthy run."""
    final, best, random = outcome.final, outcome.best, outcome.random
    longer = f"total_steps={5 * outcome.steps}"
    if not outcome.updates:
        return (
            "The agent made no update, because the run ended before learning was due to start. "
            "Raise total_steps, or lower warmup_steps."
        )
    if _fell(outcome):
        return (
            f"The agent ended well below its best, {best.mean:.4g} at step {outcome.best_step:,}, "
            "so learning is probably unstable. Use the best policy (--best), or try a lower lr."
        )
    # One episode of random play says nothing of its spread.
    if not beats_random(final, random, _LIKELY if random.size > 1 else 0):
        found = (
            f"The agent is no better than random play ({final.mean:.4g} over {final.size} "
            f"episodes, against {random.mean:.4g} over {random.size})."
        )
        if outcome.training.size > 1 and outcome.training.std == 0:
            return (
                f"{found} Its training episodes all score the same, so it has had nothing to learn "
                f"from. If a higher score is possible, it has not found the way: try {longer}, or "
                "give rewards along the way."
            )
        return (
            f"{found} It has probably had too few steps, or its observation lacks something that "
            f"it needs. Try {longer} first."
        )
    if _values_are_off(outcome):
        found = (
            f"The agent predicts values of {outcome.predicted:.4g}, but obtains "
            f"{outcome.obtained:.4g}."
        )
        if abs(outcome.predicted) < abs(outcome.obtained):
            return f"{found} Its values have probably not had time to grow. Try {longer}."
        return f"{found} Errors are probably feeding on themselves. Try a lower lr or gamma."
    return None


def _fell(outcome: Outcome) -> bool:
    final, best, random = outcome.final, outcome.best, outcome.random
    if max(final.size, best.size) < 2 or not beats_random(best, random, CLEAR):
        return False
    # The best of several evaluations is partly luck, and a few episodes may hide their spread.
    std = max(final.std, best.std, outcome.training.std if best.size < 5 else 0.0)
    noise = CLEAR * std * math.sqrt(1 / final.size + 1 / best.size)
    return best.mean - final.mean > max(noise, _LARGE_FALL * (best.mean - random.mean))


def _values_are_off(outcome: Outcome) -> bool:
    predicted, obtained = outcome.predicted, outcome.obtained
    if math.isnan(predicted + obtained):
        return False
    # Rare large rewards may be missing from a few episodes, so other episodes speak for the noise.
    std = max(outcome.final.std, outcome.random.std, outcome.training.std)
    noise = CLEAR * std / math.sqrt(outcome.value_episodes)
    # Values near 0 differ by any factor, so the gap must also matter beside what is at stake.
    share_in_sight = 1 / max(1.0, outcome.length * (1 - outcome.gamma))
    stake = (outcome.final.mean - outcome.random.mean) * share_in_sight
    size = max(abs(predicted), abs(obtained))
    return abs(predicted - obtained) > max((1 - 1 / _FAR_OFF) * size, noise, stake / 2)
