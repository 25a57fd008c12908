"""Plays whole episodes with a greedy policy, on envs and random streams of its own."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch

from dqn.common.errors import UserError
from dqn.envs import Envs, Step
from dqn.envs.backend import IDLE
from dqn.envs.batch import derive_seed
from dqn.training.evaluation.results import Scores
from dqn.training.history import Stepper


class Move(NamedTuple):
    """One tick of an evaluation. Every array starts with the env axis."""

    q: np.ndarray  # of the state before the move
    value: np.ndarray  # of the action taken
    counted: np.ndarray  # the move belongs to one of the episodes asked for
    result: Step
    ended: np.ndarray  # by the env, or by the cap


def evaluate(
    q_function: Callable[[tuple[torch.Tensor, ...]], torch.Tensor],
    envs: Envs,
    stream: tuple[int, ...],
    episodes: int,
    max_steps: int,
    epsilon: float = 0.0,
    device: torch.device | str = "cpu",
    watch: Callable[[Move], None] = lambda move: None,
) -> list[Scores]:
    """`episodes` episodes for each seed of `envs`, none longer than `max_steps`.

    An env that is free starts the next episode, and each that is started is played out. Taking
    the first ones to finish would favour short ones.
    """
    device = torch.device(device)
    schedule = _Schedule(envs, stream, episodes)
    with torch.random.fork_rng([device] if device.type == "cuda" else []), torch.no_grad():
        seed = derive_seed(*envs.seeds, *stream)
        torch.default_generator.manual_seed(seed)
        if device.type == "cuda":
            torch.cuda.manual_seed(seed)
        player = _Player(q_function, envs, epsilon, device, np.random.default_rng(seed))
        try:
            while schedule.left:
                for move in player.moves(schedule, max_steps):
                    watch(move)
        except UserError as error:
            where = f"{envs.spec.name}, step {player.ticks} of an evaluation"
            raise UserError(f"{where}, {error}") from error
    return schedule.scores


class _Schedule:
    """Hands each seed's episodes out to its envs in order, and keeps their scores in that order."""

    def __init__(self, envs: Envs, stream: tuple[int, ...], episodes: int) -> None:
        self._envs, self.stream, self._episodes = envs, stream, episodes
        self.scores = [Scores() for _ in envs.seeds]
        self.left = episodes * len(envs.seeds)  # that have yet to start
        self._numbers, self._lengths = np.zeros((2, envs.count), np.int64)
        self._returns = np.zeros(envs.count)

    def start(self, free: np.ndarray) -> np.ndarray:
        """Flags [envs] of the `free` envs that start an episode at the next tick."""
        starting = np.zeros_like(free)
        for env in np.flatnonzero(free).tolist() if self.left else ():
            score = self.scores[env // self._envs.per_seed]
            if (number := len(score.returns)) < self._episodes:
                self._envs.restart_at(env, self.stream, number)
                self._numbers[env], self._returns[env], self._lengths[env] = number, 0, 0
                score.returns.append(0.0)
                score.lengths.append(0)
                score.infos.append({})
                starting[env], self.left = True, self.left - 1
        return starting

    def count(self, step: Step, playing: np.ndarray, cap: int) -> np.ndarray:
        """Add a tick to the episodes that are `playing`. Returns flags [envs] of those it ends."""
        self._returns += step.reward * playing
        self._lengths += playing
        ended = playing & (step.ended | (self._lengths >= cap))
        for env in np.flatnonzero(ended).tolist():
            score, number = self.scores[env // self._envs.per_seed], self._numbers.item(env)
            score.returns[number] = self._returns.item(env)
            score.lengths[number] = self._lengths.item(env)
            score.infos[number] = (step.infos or {}).get(env, {})
            score.capped += not step.ended[env]
        return ended


@dataclass
class _Player:
    q_function: Callable[[tuple[torch.Tensor, ...]], torch.Tensor]
    envs: Envs
    epsilon: float
    device: torch.device
    rng: np.random.Generator
    ticks: int = 0

    def moves(self, schedule: _Schedule, cap: int) -> Iterator[Move]:
        """Play until all envs are free at once. A last, uncounted move values their ends."""
        envs, self.ticks = self.envs, 0
        agent = Stepper(self.q_function, envs.spaces, envs.count, self.device)
        # A user's vector env may be unable to reset only some.
        may_start_alone = not getattr(envs.spec, "fixed_count", None)
        playing = schedule.start(np.ones(envs.count, bool))
        step = envs.reset(*schedule.stream)
        while True:
            q = agent.values(step.obs, step.first, step.reward)
            actions = self._choose(q, step.mask)
            agent.advance(actions)
            value = q[np.arange(envs.count), actions]
            if not playing.any():
                yield Move(q, value, playing, step, playing)
                return
            starting = schedule.start(~playing & may_start_alone)
            envs.send(np.where(playing, actions, IDLE))
            step = envs.recv()
            self.ticks += 1
            ended = schedule.count(step, playing, cap)
            yield Move(q, value, playing, step, ended)
            playing = playing & ~ended | starting

    def _choose(self, q: np.ndarray, mask: np.ndarray | None) -> np.ndarray:
        if self.epsilon:
            exploring = self.rng.random((len(q), 1)) < self.epsilon
            q = np.where(exploring, self.rng.random(q.shape), q)
        return (q if mask is None else np.where(mask, q, -np.inf)).argmax(1)
