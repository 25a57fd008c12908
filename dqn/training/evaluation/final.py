"""What the episodes at the end of a run say of one seed, as `summary.json` has it."""

import math
from collections.abc import Sequence
from typing import Any

from dqn.training.evaluation.results import Moments, Scores

_CLEAR, _FAR = 2.0, 3.0  # standard errors
_LEAST_EPISODES = 5  # for a standard error that can be trusted


def earlier_is_better(earlier: Scores, final: Scores) -> bool:
    """Weights that won among many evaluations may have been lucky, so they must win again."""
    gain = Moments.of_gains(earlier.returns, final.returns)
    # A few disasters of the last weights widen the gain's error as much as they add to the gain.
    error = min(gain.error or 0, Moments.of(earlier.returns).error or 0)
    return gain.mean > _CLEAR * error


def is_far_behind(earlier: Sequence[float], final: Scores) -> bool:
    """Whether the returns that won during training, luck and all, leave nothing to play for."""
    theirs, ours = Moments.of(earlier), Moments.of(final.returns)
    if min(theirs.size, ours.size) < _LEAST_EPISODES:
        return False
    return ours.mean - theirs.mean > _FAR * math.hypot(theirs.error or 0, ours.error or 0)


def final_summary(final: Scores, random: Scores, baseline: Scores | None) -> dict[str, Any]:
    """Each score, how many of its episodes were cut, and the agent's gains on the others."""
    summary = {
        "eval_return_mean": final.return_mean,
        "eval_return_se": final.return_se,
        "eval_episodes": len(final.returns),
        "capped": final.capped,
    }
    for name, scores in (("random", random), ("baseline", baseline)):
        if scores is not None:
            gain = Moments.of_gains(final.returns, scores.returns)
            summary |= {
                f"{name}_return_mean": scores.return_mean,
                f"{name}_episodes": gain.size,
                f"{name}_capped": scores.capped,
                f"gain_over_{name}": gain.mean,
                f"gain_over_{name}_se": gain.error,
            }
    return summary
