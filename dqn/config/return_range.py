"""A range of returns for a bounded head, on an env whose config gives none."""

import contextlib
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from dqn.common.errors import UserError
from dqn.config.parts import build_env
from dqn.config.settings import Settings
from dqn.envs import Envs
from dqn.envs.batch import Purpose

_STEPS = 2000
_LONGEST_HORIZON = 1000


class Rewards(NamedTuple):
    """One episode, or as much of it as was played."""

    running: Sequence[float]
    final: float = 0.0  # what came with termination, and so cannot come again


def range_of(episodes: Sequence[Rewards], gamma: float) -> tuple[float, float]:
    """What discounted returns can be expected to stay within, judging by random play."""
    horizon = 1 / max(1 - gamma, 1 / _LONGEST_HORIZON)
    returns = [0.0]
    for running, final in episodes:
        returns.append(final)
        for reward in reversed(running):
            returns.append(reward + gamma * returns[-1])
        if running:
            # A policy may keep an episode's pace up for ever, and a good one may double its gains.
            pace = float(np.mean(running))
            returns += [horizon * pace, horizon * min(max(pace, 2 * pace), max(running))]
    low, high = min(returns), max(returns)
    if low == high:
        return 0.0, 1.0  # no reward was found, which suggests a distant goal
    # Where there are costs, there may be a prize that random play did not reach.
    return float(f"{low:.4g}"), float(f"{max(high, -low / 2):.4g}")


def random_episodes(envs: Envs, clip_rewards: bool) -> list[Rewards]:
    """The same for every seed, so that the runs of one config are comparable."""
    rng = np.random.default_rng(0)
    episodes, running = [], []
    step = envs.reset(Purpose.REVIEW)
    for _ in range(_STEPS):
        draws = rng.random((1, envs.spaces.actions.count))
        envs.send((draws if step.mask is None else draws + step.mask).argmax(1))
        step = envs.recv()
        reward = (step.reward.clip(-1, 1) if clip_rewards else step.reward).item()
        terminal = (step.terminated | step.life_lost).item()
        if not (terminal or step.first.item()):
            running.append(reward)
        if terminal or step.truncated.item():
            episodes.append(Rewards(running, reward if terminal else 0.0))
            running = []
    return [*episodes, Rewards(running)]


def with_return_range(settings: Settings) -> Settings:
    """Numbers in place of `head.low=auto` and `head.high=auto`."""
    unknown = [key for key in ("low", "high") if settings.head.get(key) == "auto"]
    if not unknown:
        return settings
    with contextlib.closing(Envs(build_env(settings), 1)) as envs:
        try:
            episodes = random_episodes(envs, settings.clip_rewards)
        except UserError as error:
            raise UserError(f"{envs.spec.name}, in a trial of random play, {error}") from error
    found = dict(zip(("low", "high"), range_of(episodes, settings.gamma), strict=True))
    return settings.changed(head=settings.head | {key: found[key] for key in unknown})
