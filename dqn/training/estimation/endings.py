"""What a log shows of how its episodes end."""

import numpy as np

from dqn.data import Log

_MATTERS = 0.05  # of the discounted time


def discounted_return(log: Log, gamma: float) -> tuple[float, float]:
    """The mean over the log's episodes, and the mean of γ^length over those that were cut short."""
    ends = np.flatnonzero(log.last)
    lengths = ends - log.starts
    steps = np.arange(len(log)) - np.repeat(log.starts, lengths + 1)
    total = np.dot(log.reward, gamma ** (steps - 1).clip(min=0).astype(float))
    return float(total / log.episodes), float(np.mean(gamma**lengths * ~log.terminal[ends]))


def unknown_endings(log: Log, gamma: float, endless: bool = False) -> str | None:
    """Why no value can be known from `log`, if that is so.

    A task with no end has a value, and its log stops at a time limit, or wherever the recording
    did. Episodes that stop sooner may well have ended. With `endless`, they are known not to have.
    """
    if log.terminal.any():
        return None
    if gamma == 1:
        return "no episode of the data terminates, so with gamma=1 a value has no limit."
    lengths = np.flatnonzero(log.last) - log.starts
    early = lengths[:-1] < lengths.max()
    lost = float(np.sum(gamma ** lengths[:-1] * early)) / log.episodes
    if endless or not log.whole or lost < _MATTERS:
        return None
    return (
        f"no row of the data is terminated, yet {early.sum():,} of its {log.episodes:,} episodes "
        "stop sooner than the longest. Such a log cannot show whether those ended or were only cut "
        "short, nor which actions bring an end about, so a policy that drives every customer away "
        "would seem to earn for ever. Mark the last row of each episode that really ended as "
        "terminated. If none did, say so: dqn estimate RUN --data FILE --endless"
    )
