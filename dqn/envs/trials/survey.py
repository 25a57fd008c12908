"""Plays whole episodes at random before training, for the settings that depend on the task."""

import statistics
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from dqn.envs.backend import Backend, Findings, Step
from dqn.envs.trials.clocks import ends_unforeseen, has_a_ratchet, numbers_of, pays_at_the_end
from dqn.envs.trials.trading import STEPS_TO_TELL, is_trade, may_be_trade

_ENOUGH_EPISODES = 20
_ENOUGH_CUT_EPISODES, _ENOUGH_STEPS = 2, 300  # if a time limit has ended every episode
# Factored actions have rules for rare rewards and rare falls, which take longer to show.
_ENOUGH_FACTORED_STEPS = 3000
_MOSTLY, _OFTEN, _SELDOM = 0.9, 0.1, 0.002
_STEADY = 0.1  # the spread of lengths that hardly depend on the play, as a share of the longest
_JUMP = 0.5  # a change of reward from one step to the next, as a share of all rewards' range
_REPEATS = 8  # of a move that changed nothing, to see whether it goes on doing so
_MOST_REPEATED_MOVES = 30
_LEAST_DEAD_SHARE = 0.02
_LEAST_PAIRS = 20  # of each kind, before choices count as unrelated
_FADING = 100  # An effect that is over within so many steps needs no long horizon.


class Attempt(NamedTuple):
    """An action, and what it led to. A reset has no action."""

    action: np.ndarray | None
    reward: float
    shown: int  # a checksum of the observation, the mask and the ending


@dataclass
class Played:
    moves: list[Attempt] = field(default_factory=list)
    numbers: list[np.ndarray] = field(default_factory=list)  # of each observation
    terminated: bool = False
    truncated: bool = False

    @property
    def length(self) -> int:
        return len(self.moves) - 1

    @property
    def rewards(self) -> list[float]:
        return [move.reward for move in self.moves[1:]]


class _Player:
    """Plays one env, and counts its steps. Its seeds are fixed, so every run gets one answer."""

    def __init__(self, backend: Backend) -> None:
        self._backend, self._rng, self.steps = backend, np.random.default_rng(0), 0
        self.spaces = backend.spaces

    def reset(self, seed: int | None) -> Attempt:
        blank = np.zeros((1, *self.spaces.actions.index_shape), np.int64)
        self._backend.send(blank, {} if seed is None else {0: seed})
        return self._received(None)

    def move(self, action: np.ndarray | None = None) -> Attempt:
        """Take `action`, or a random legal one."""
        action = self._draws().argmax(-1) if action is None else action
        self._backend.send(action, {})
        self.steps += 1
        return self._received(action)

    def other_than(self, action: np.ndarray) -> np.ndarray:
        """A random legal action that differs in each dimension, where there is one."""
        draws = self._draws()
        np.put_along_axis(draws, action[..., None], 1.0, -1)
        return np.asarray(draws.argmax(-1))

    def partly_other_than(self, action: np.ndarray) -> np.ndarray:
        """`other_than` in some dimensions, which unlike all of them may spoil their agreement."""
        other = self.other_than(action)
        if action.size == 1:
            return other
        changes = self._rng.permutation(action.size) < self._rng.integers(1, action.size)
        return np.where(changes.reshape(action.shape), other, self.like(action))

    def like(self, action: np.ndarray) -> np.ndarray:
        """`action`, with a random legal option in place of each one that is illegal now."""
        draws = self._draws()
        is_legal = np.take_along_axis(draws, action[..., None], -1)[..., 0] >= 1
        return np.where(is_legal, action, draws.argmax(-1))

    def _draws(self) -> np.ndarray:
        """A number for each option: from 1 to 2 if it is legal, and else below 1."""
        draws, mask = self._rng.random((1, *self.spaces.actions.options)), self.step.mask
        return draws + (1 if mask is None else mask)

    def _received(self, action: np.ndarray | None) -> Attempt:
        self.step: Step = self._backend.recv()
        step, checksum = self.step, 0
        for array in (*step.obs, step.terminated, *([] if step.mask is None else [step.mask])):
            checksum = zlib.crc32(array.data, checksum)
        return Attempt(action, float(step.reward[0]), checksum)


def survey(backend: Backend, most_steps: int) -> Findings:
    """Play the one env of `backend` for about `most_steps` steps at most."""
    player = _Player(backend)
    enough = (
        min(_ENOUGH_FACTORED_STEPS, most_steps // 3) if player.spaces.actions.index_shape else 0
    )
    episodes = list(_episodes(player, max(enough, _ENOUGH_STEPS), most_steps * 3 // 4))
    moves = [move for episode in episodes for move in episode.moves]
    whole = [episode for episode in episodes if episode.terminated or episode.truncated]
    found, again = _endings(whole), moves[: (most_steps - player.steps) // 2]
    # Actions may begin to matter only late in an episode.
    can_tell = not whole or len(again) > whole[0].length
    has_sequels = any(episode.length > 1 for episode in episodes)
    unrelated = can_tell and has_sequels and _are_unrelated(player, again)
    dead = not unrelated and _has_dead_moves(player, episodes, most_steps)
    if found.length and not unrelated and _effects_fade(player, whole, most_steps):
        found = Findings()
    often = statistics.fmean(move.reward > 0 for move in moves) >= _OFTEN
    found = found._replace(has_dead_moves=dead, unrelated=unrelated, pays_often=often)
    found = found._replace(pays_seldom=statistics.fmean(m.reward != 0 for m in moves) < _SELDOM)
    goes_on = not any(each.terminated and each.length != found.hidden_limit for each in episodes)
    trades = goes_on and not unrelated and _trades(player, episodes, most_steps)
    found = found._replace(continuous=player.spaces.actions.ordered, is_smooth=_is_smooth(episodes))
    return found._replace(goes_on=goes_on, trades=trades, steps=player.steps)


def _episodes(player: _Player, enough_steps: int, most_steps: int) -> Iterator[Played]:
    """The last one may be unfinished."""
    any_terminated = False
    for count in range(1, most_steps + 1):
        episode = Played([player.reset(0 if count == 1 else None)], [numbers_of(player.step)])
        while not player.step.ended[0] and player.steps < most_steps:
            episode.moves.append(player.move())
            episode.numbers.append(numbers_of(player.step))
        episode.terminated = bool(player.step.terminated[0])
        episode.truncated = bool(player.step.truncated[0]) and not episode.terminated
        yield episode
        any_terminated |= episode.terminated
        enough = count >= (_ENOUGH_EPISODES if any_terminated else _ENOUGH_CUT_EPISODES)
        if player.steps >= (min(enough_steps, most_steps) if enough else most_steps):
            return


def _endings(episodes: list[Played]) -> Findings:
    if not episodes:
        return Findings()
    lengths = [episode.length for episode in episodes]
    longest = max(lengths)
    terminated = [episode for episode in episodes if episode.terminated]
    at_longest = [episode.numbers for episode in terminated if episode.length == longest]
    if 2 * len(at_longest) >= len(episodes) and ends_unforeseen(at_longest):
        limit = longest if len(at_longest) == len(episodes) else None
        return Findings(limit=limit, hidden_limit=longest)
    if len(terminated) >= _MOSTLY * len(episodes):
        # If only the ending pays, random play may just be slow to find it.
        on_the_way = {move.reward for episode in episodes for move in episode.moves[1:-1]}
        is_fixed = len(lengths) > 1 and statistics.pstdev(lengths) <= _STEADY * longest
        length = statistics.mean(lengths) if is_fixed or len(on_the_way) > 1 else None
        return Findings(length=length, has_fixed_length=is_fixed)
    if terminated or min(lengths) < longest:
        return Findings()
    rewards = np.array([episode.rewards for episode in episodes])
    return Findings(limit=None if pays_at_the_end(rewards) else longest)


def _is_smooth(episodes: list[Played]) -> bool:
    rewards = [episode.rewards for episode in episodes]
    largest = max(np.abs(np.diff(each)).max(initial=0) for each in rewards)
    return bool(largest < _JUMP * np.ptp(np.concatenate(rewards)))


def _effects_fade(player: _Player, episodes: list[Played], most_steps: int) -> bool:
    """Whether the first episode soon looks as it did, if its first actions are changed."""
    moves, last = episodes[0].moves[1:], episodes[0].length - _FADING
    if last < 1 or has_a_ratchet([episode.numbers for episode in episodes], player.step):
        return False
    faded = False
    # Odd numbers of changes, since two may undo each other.
    for changed in sorted({min(3**power, last) for power in range(10)}):
        if player.steps + changed + _FADING > most_steps:
            break
        twin = player.reset(0)
        for index, move in enumerate(moves[: changed + _FADING]):
            if move.action is None or player.step.ended[0]:
                return False
            twin = player.move((player.other_than if index < changed else player.like)(move.action))
        if not (faded := (twin.shown, twin.reward) == (move.shown, move.reward)):
            break
    return faded


def _are_unrelated(player: _Player, moves: list[Attempt]) -> bool:
    """Plays `moves` again: with another action at every step, and then partly, at half of them."""
    same_rewards = other_rewards = 0
    for always, changed in ((True, player.other_than), (False, player.partly_other_than)):
        for index, move in enumerate(moves):
            # With a regular pattern, a late reward could always fall on a step that was changed.
            changes = always or index.bit_count() % 2 == 0
            if index and player.step.ended[0] != (move.action is None):
                return False
            if move.action is None:
                twin = player.reset(None if index else 0)
            else:
                twin = player.move(changed(move.action) if changes else move.action)
                same_rewards += not changes
            if twin.shown != move.shown or (twin.reward != move.reward and not changes):
                return False
            other_rewards += twin.reward != move.reward
    return min(same_rewards, other_rewards) >= _LEAST_PAIRS


def _trades(player: _Player, episodes: list[Played], most_steps: int) -> bool:
    """Plays on, if the `episodes` look like trade but are too few to tell it from noise."""
    rewards = [episode.rewards for episode in episodes]
    missing = STEPS_TO_TELL - sum(map(len, rewards))
    if player.steps + missing > most_steps or not may_be_trade(rewards):
        return False
    for step in range(missing):
        if not step or player.step.ended[0]:
            player.reset(None if step else 2)
            rewards.append([])
        rewards[-1].append(player.move().reward)
    return is_trade(rewards)


def _is_dead(before: Attempt, move: Attempt) -> bool:
    return move.shown == before.shown and move.reward <= 0


def _has_dead_moves(player: _Player, episodes: list[Played], most_steps: int) -> bool:
    spaces = player.spaces
    # A network tells labels apart exactly enough, and exact values are known for such envs.
    only_labels = all(each.categorical and not each.shape for each in spaces.fields)
    if only_labels or spaces.actions.index_shape or spaces.candidates is not None:
        return False
    pairs = [pair for each in episodes for pair in zip(each.moves, each.moves[1:], strict=False)]
    has_costs = any(move.reward < 0 and not _is_dead(before, move) for before, move in pairs)
    dead = sum(_is_dead(before, move) and not (has_costs and move.reward) for before, move in pairs)
    return dead > _LEAST_DEAD_SHARE * len(pairs) and _stay_dead(player, most_steps)


def _stay_dead(player: _Player, most_steps: int) -> bool:
    """Whether moves that change nothing go on doing so, when they are repeated."""
    before, tried = player.reset(1), 0
    while tried < _MOST_REPEATED_MOVES and player.steps + _REPEATS < most_steps:
        move = player.reset(None) if player.step.ended[0] else player.move()
        if move.action is not None and _is_dead(before, move):
            tried += 1
            for _ in range(_REPEATS):
                if not player.step.ended[0] and not _is_dead(move, player.move(move.action)):
                    return False
        before = move
    return tried > 0
