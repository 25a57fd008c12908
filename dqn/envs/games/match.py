"""A two-player game against fixed opponents, which to the agent is an ordinary env."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import gymnasium
import numpy as np

from dqn.common.errors import UserError
from dqn.envs.actions import Actions
from dqn.envs.backend import Backend
from dqn.envs.games.turns import MOVER, TO_MOVE, mask_of
from dqn.envs.games.two_player import GameMaker, TwoPlayerEnv
from dqn.envs.gym import GymEnv
from dqn.envs.masks import has_mask_key
from dqn.envs.stepping.serial import SerialBackend
from dqn.envs.trials.tried import TriedEnv

# From the observation, the mask as the game gives it or None, and a generator, to an action.
Play = Callable[[Any, Any, np.random.Generator], Any]


class Opponent(NamedTuple):
    name: str
    # Called at the start of each game, since a player may remember. None plays at random.
    player: Callable[[], Play] | None = None
    opening: int = 0  # how many moves of each game are random, whoever is to move


class Against(gymnasium.Wrapper[Any, Any, Any, Any]):
    """A step is the agent's move and every reply to it. The reward is the agent's.

    A seed's remainder picks the agent's seat and the opponent, and later games go through the rest.
    """

    def __init__(self, env: gymnasium.Env[Any, Any], opponents: Sequence[Opponent]) -> None:
        super().__init__(env)
        self._opponents, self._actions = opponents, Actions.of(env.action_space)
        self._case, self._rng = -1, np.random.default_rng(0)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        self._case = (self._case + 1 if seed is None else seed) % (2 * len(self._opponents))
        if seed is not None:
            self._rng = np.random.default_rng([seed, 1])  # The game may use the seed itself.
        self._seat, self._opponent = self._case % 2, self._opponents[self._case // 2]
        self._play = self._opponent.player() if self._opponent.player else None
        self._moves, self._reward, self._ending = 0, 0.0, (False, False)
        self._observation, self._info = self.env.reset(seed=seed)
        self._play_the_others()
        if not any(self._ending):
            return self._observation, self._info
        # It is over before the agent's first move. One step, of any action, tells the result.
        observation = self._observation
        if has_mask_key(self.observation_space):
            observation = observation | {"action_mask": np.ones_like(observation["action_mask"])}
        return observation, {}

    def step(self, action: Any) -> Any:
        if not any(self._ending):
            self._move(action)
            self._play_the_others()
        reward, self._reward = self._reward, 0.0
        info = self._info | {"seat": self._seat, "opponent": self._opponent.name}
        return self._observation, reward, *self._ending, info

    def _move(self, action: Any) -> None:
        self._observation, reward, terminated, truncated, self._info = self.env.step(action)
        self._reward += float(reward) if self._info[MOVER] == self._seat else -float(reward)
        self._moves, self._ending = self._moves + 1, (terminated, truncated)

    def _play_the_others(self) -> None:
        while not any(self._ending):
            opening = self._moves < self._opponent.opening
            if self._info[TO_MOVE] == self._seat and not opening:
                return
            self._move(self._choose(None if opening else self._play))

    def _choose(self, play: Play | None) -> Any:
        actions, mask = self._actions, mask_of(self.env, self._observation, self._info)
        legal = np.arange(actions.count) if mask is None else np.flatnonzero(actions.legal(mask))
        if play is None:
            return actions.decode(legal.item(self._rng.integers(len(legal))))
        action = play(self._observation, mask, self._rng)
        for index in legal.tolist():
            if np.array_equal(action, allowed := actions.decode(index)):
                return allowed
        raise UserError(f"the opponent {self._opponent.name} chose {action!r}, an illegal action")


class Match(GymEnv):
    """The spec of `game` as evaluation plays it: on both sides, against each opponent in turn."""

    # A game tells little more than who won, so it takes many to tell two policies apart.
    episodes_factor = 50

    def __init__(self, game: TwoPlayerEnv, opponents: Sequence[Opponent]) -> None:
        # An opponent may be a whole network, which workers would each have to load.
        super().__init__(game.name, max_episode_steps=game.max_episode_steps, workers=0)
        self.game, self.opponents, self.cases = game, list(opponents), 2 * len(opponents)
        self._against = functools.partial(Against, opponents=self.opponents)
        self.setting = f"against {' and '.join(each.name for each in opponents)}, on both sides"

    def make(self, count: int) -> Backend:
        if not (self.fixed_count and self.game._open()):
            return super().make(count)
        # Training holds the only instance, and lends it.
        handling, masks = self._tried.trial.handling, self._masks
        return SerialBackend([lambda: self._against(self.game.make_one())], 1, masks, 0, handling)

    def figures(
        self, returns: Sequence[float], infos: Sequence[dict[str, Any]]
    ) -> dict[str, float]:
        """The shares of each result, and the mean return on each side and against each opponent."""
        scores = np.array(returns)
        figures = {"wins": scores > 0, "draws": scores == 0, "losses": scores < 0}
        groups: list[tuple[str, Any, str]] = [
            ("seat", seat, f"as_player_{seat + 1}") for seat in (0, 1)
        ]
        if len(self.opponents) > 1:
            groups += [("opponent", each.name, f"against_{each.name}") for each in self.opponents]
        for key, value, tag in groups:
            figures[f"return_{tag}"] = scores[[info.get(key) == value for info in infos]]
        return {
            f"eval/{tag}": float(values.mean()) if len(values) else np.nan
            for tag, values in figures.items()
        }

    def _open(self) -> list[Any]:
        return super()._open() + self.game._open()

    @cached_property
    def _tried(self) -> TriedEnv:
        maker, trial, sharing = self.game._tried
        assert isinstance(maker, GameMaker)
        handling = dataclasses.replace(trial.handling, two_player=False)
        maker = dataclasses.replace(maker, outermost=self._against)
        return TriedEnv(maker, dataclasses.replace(trial, handling=handling), sharing)
