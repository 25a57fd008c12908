"""Plays whole episodes with a greedy policy, on envs and random streams of its own."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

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

    Each env has a fixed quota: taking the first episodes to finish would favour short ones.
    """
    device = torch.device(device)
    scores = [Scores() for _ in envs.seeds]
    with torch.random.fork_rng([device] if device.type == "cuda" else []), torch.no_grad():
        seed = derive_seed(*envs.seeds, *stream)
        torch.default_generator.manual_seed(seed)
        if device.type == "cuda":
            torch.cuda.manual_seed(seed)
        player = _Player(q_function, envs, epsilon, device, np.random.default_rng(seed))
        try:
            for wave, first in enumerate(range(0, episodes, envs.per_seed)):
                playing = np.arange(envs.count) % envs.per_seed < episodes - first
                returns, lengths = np.zeros(envs.count), np.zeros(envs.count, np.int64)
                capped, infos = np.zeros(envs.count, bool), dict[int, dict[str, Any]]()
                for move in player.episodes((*stream, wave), playing, max_steps):
                    returns += move.result.reward * move.counted
                    lengths += move.counted
                    capped |= move.ended & ~move.result.ended
                    if given := move.result.infos:
                        infos |= {env: info for env, info in given.items() if move.ended[env]}
                    watch(move)
                for env in np.flatnonzero(playing).tolist():
                    score = scores[env // envs.per_seed]
                    score.returns.append(returns.item(env))
                    score.lengths.append(lengths.item(env))
                    score.capped += capped.item(env)
                    score.infos.append(infos.get(env, {}))
        except UserError as error:
            where = f"{envs.spec.name}, step {player.ticks} of an evaluation"
            raise UserError(f"{where}, {error}") from error
    return scores


@dataclass
class _Player:
    q_function: Callable[[tuple[torch.Tensor, ...]], torch.Tensor]
    envs: Envs
    epsilon: float
    device: torch.device
    rng: np.random.Generator
    ticks: int = 0

    def episodes(self, stream: tuple[int, ...], playing: np.ndarray, cap: int) -> Iterator[Move]:
        """One episode in each `playing` env, and a last uncounted move that values their ends."""
        envs, self.ticks = self.envs, 0
        agent = Stepper(self.q_function, envs.spaces, envs.count, self.device)
        step = envs.reset(*stream)
        while True:
            q = agent.values(step.obs, step.first, step.reward)
            actions = self._choose(q, step.mask)
            agent.advance(actions)
            value = q[np.arange(envs.count), actions]
            if not playing.any():
                yield Move(q, value, playing, step, playing)
                return
            envs.send(np.where(playing, actions, IDLE))
            step = envs.recv()
            self.ticks += 1
            ended = playing & (step.ended | (self.ticks >= cap))
            yield Move(q, value, playing, step, ended)
            playing = playing & ~ended

    def _choose(self, q: np.ndarray, mask: np.ndarray | None) -> np.ndarray:
        if self.epsilon:
            exploring = self.rng.random((len(q), 1)) < self.epsilon
            q = np.where(exploring, self.rng.random(q.shape), q)
        return (q if mask is None else np.where(mask, q, -np.inf)).argmax(1)
