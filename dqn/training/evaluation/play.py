"""Plays whole episodes, on envs and random streams of their own. Every score comes from here."""

import bisect
import math
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch

from dqn.common.errors import UserError
from dqn.envs import Envs, Step
from dqn.envs.backend import where_playing
from dqn.envs.batch import derive_seed
from dqn.training.evaluation.cap import Cap
from dqn.training.evaluation.players import Generators, Player
from dqn.training.evaluation.results import Scores


class Move(NamedTuple):
    """One tick of an evaluation. Every array starts with the env axis."""

    tick: int  # 0 again, if the episodes are played anew under a higher cap
    before: Step
    q: np.ndarray  # of the state before the move
    actions: np.ndarray
    counted: np.ndarray  # the move belongs to one of the episodes asked for
    result: Step
    ended: np.ndarray  # by the env, or by the cap


def evaluate(
    player: Player,
    envs: Envs,
    stream: tuple[int, ...],
    episodes: int,
    cap: Cap,
    epsilon: float = 0.0,
    watch: Callable[[Move], None] = lambda move: None,
    check: Callable[[], None] = lambda: None,
    most_steps: float = math.inf,
    seeds_torch: bool = True,
) -> list[Scores]:
    """The first `episodes` instances of `stream`, for each seed of `envs`.

    An instance depends on the seed, the stream and its number, and not on the env that plays it.
    If episodes are cut, one of them is played further, unscored. If that ends, `cap` rises and all
    are played anew. So the episodes that stay cut are all cut alike, and can be compared.

    Args:
        player: Who plays.
        envs: Where.
        stream: Names a sequence of instances.
        episodes: How many of them.
        cap: When an episode is cut.
        epsilon: The chance of a random action.
        watch: Sees each move of the scored episodes.
        check: Called at every tick. It may raise an interrupt.
        most_steps: Episodes that prove long are played in smaller number, to fit in this.
        seeds_torch: Whether the player gets torch's generators, seeded for this stream.
    """

    def play(numbers: Sequence[Sequence[int]], cap: Cap, scored: bool) -> list[Scores]:
        schedule, tick = _Schedule(envs, stream, numbers, cap), 0
        try:
            for move in _moves(player, envs, schedule, epsilon):
                check()
                tick = move.tick + 1
                if scored:
                    watch(move)
        except UserError as error:
            raise UserError(f"{envs.spec.name}, step {tick} of an evaluation, {error}") from error
        return schedule.scores

    gpus = [player.device] if player.device.type == "cuda" else []
    with torch.random.fork_rng(gpus, enabled=seeds_torch), torch.no_grad():
        if seeds_torch:
            torch.default_generator.manual_seed(seed := derive_seed(*envs.seeds, *stream))
            if gpus:
                torch.cuda.manual_seed(seed)
        while True:
            scores = play([range(episodes)] * len(envs.seeds), cap, scored=True)
            if not (cap.scouts and cap.steps < cap.reach and any(each.cut for each in scores)):
                return scores
            scouts = play([each.cut[:1] for each in scores], cap.further, scored=False)
            if not (lengths := [n for each in scouts if not each.cut for n in each.lengths]):
                cap.scouts = False
                return scores
            # An env that does not repeat may end sooner this time, and the cap must still rise.
            cap.allow(max(cap.steps, *lengths))
            cap.steps = min(cap.steps, cap.reach)
            episodes = int(min(episodes, max(2, most_steps / max(lengths))))


def _moves(player: Player, envs: Envs, schedule: "_Schedule", epsilon: float) -> Iterator[Move]:
    """An env that is free starts the next episode, and each that is started is played out.

    Taking the first ones to finish would favour short ones. Whenever all envs are free, one more
    move, which is not counted, values the states that they ended in.
    """
    # A user's vector env may be unable to reset only some.
    may_start_alone, tick = not envs.spec.evaluated_count, -1
    while schedule.left:
        player.start(envs)
        playing = schedule.start(np.ones(envs.count, bool))
        step = envs.reset(*schedule.stream)
        while True:
            q = player.values(step, schedule.generators)
            actions = _choose(q, step.mask, epsilon, schedule.generators)
            player.advance(actions)
            tick += 1
            if not playing.any():
                yield Move(tick, step, q, actions, playing, step, playing)
                break
            starting = schedule.start(~playing & may_start_alone)
            envs.send(where_playing(playing, actions))
            before, step = step, envs.recv()
            ended = schedule.count(step, playing)
            yield Move(tick, before, q, actions, playing, step, ended)
            playing = playing & ~ended | starting


def _choose(q: np.ndarray, mask: np.ndarray | None, epsilon: float, rngs: Generators) -> np.ndarray:
    if epsilon:
        q = q.copy()
        for env, rng in rngs.items():
            if rng.random() < epsilon:
                q[env] = rng.random(q.shape[1:])
    return (q if mask is None else np.where(mask, q, -np.inf)).argmax(-1)


class _Schedule:
    """Hands each seed's episodes out to its envs in order, and keeps their scores in that order."""

    def __init__(
        self, envs: Envs, stream: tuple[int, ...], numbers: Sequence[Sequence[int]], cap: Cap
    ) -> None:
        self._envs, self.stream, self._cap = envs, stream, cap
        self._waiting = [deque(own) for own in numbers]
        self.scores = [Scores(cap=cap.steps) for _ in numbers]
        self.left = sum(map(len, numbers))  # that have yet to start
        self.generators: Generators = {}
        self._places, self._lengths, self._new_at = np.zeros((3, envs.count), np.int64)
        self._returns = np.zeros(envs.count)
        self._seen: dict[int, set[int]] = {}

    def start(self, free: np.ndarray) -> np.ndarray:
        """Flags [envs] of the `free` envs that start an episode at the next tick."""
        starting = np.zeros_like(free)
        for env in np.flatnonzero(free).tolist() if self.left else ():
            member = env // self._envs.per_seed
            if self._waiting[member]:
                seed = self._envs.restart_at(env, self.stream, self._waiting[member].popleft())
                # The env may use the seed itself, and a game's opponent uses [seed, 1].
                self.generators[env], self._seen[env] = np.random.default_rng([seed, 2]), set()
                score = self.scores[member]
                self._places[env] = len(score.returns)
                self._returns[env] = self._lengths[env] = self._new_at[env] = 0
                score.returns.append(0.0)
                score.lengths.append(0)
                score.infos.append({})
                starting[env], self.left = True, self.left - 1
        return starting

    def count(self, step: Step, playing: np.ndarray) -> np.ndarray:
        """Add a tick to the episodes that are `playing`. Returns flags [envs] of those it ends."""
        self._returns += (step.reward if step.score is None else step.score) * playing
        self._lengths += playing
        ended = step.ended | (self._lengths >= self._cap.steps)
        if self._cap.patience:
            ended |= self._since_anything_new(step, playing) >= self._cap.patience
        ended &= playing
        for env in ended.nonzero()[0].tolist():
            score, place = self.scores[env // self._envs.per_seed], self._places.item(env)
            score.returns[place] = self._returns.item(env)
            score.lengths[place] = self._lengths.item(env)
            score.infos[place] = (step.infos or {}).get(env, {})
            if not step.ended[env]:
                bisect.insort(score.cut, place)
            del self.generators[env]
        return ended

    def _since_anything_new(self, step: Step, playing: np.ndarray) -> np.ndarray:
        for env in playing.nonzero()[0].tolist():
            sight = hash(tuple(frames[env].tobytes() for frames in step.obs))
            if sight not in self._seen[env]:
                self._seen[env].add(sight)
                self._new_at[env] = self._lengths[env]
        return self._lengths - self._new_at
