"""Watches random moves of a game, to learn how its players take turns."""

import contextlib
import pickle
from typing import Any

import gymnasium

from dqn.envs.games.turns import MOVER, TO_MOVE, Turns
from dqn.envs.objects import layers

# Enough random moves to see the rewards at the end of several games, where most games have them.
MOVES_TO_CHECK = 500
_LEAST_EVIDENCE = 100  # moves of one player


class TurnOrder(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Notes, of the moves made through it, whether they pass the turn and whether they show.

    Attributes:
        alternates: No player has moved twice in a row.
    """

    def __init__(self, env: gymnasium.Env[Any, Any]) -> None:
        super().__init__(env)
        self._turns = next(layer for layer in layers(env) if isinstance(layer, Turns))
        self.alternates = True
        self._shown: tuple[list[bool], list[bool]] = ([], [])  # for each move of each seat

    @property
    def hidden_mover(self) -> Any | None:
        """A player whose every move is only noted, until the other has made its own."""
        for player, shown in zip(self._turns.players, self._shown, strict=True):
            if len(shown) >= _LEAST_EVIDENCE and not any(shown):
                return player
        return None

    def step(self, action: Any) -> Any:
        waiting = 1 - self._turns.seat
        before = self._view(waiting)
        _, reward, terminated, truncated, info = result = self.env.step(action)
        if not (terminated or truncated):
            self.alternates &= info[MOVER] != info[TO_MOVE]
        if terminated or not truncated:
            noted = not (reward or terminated) and info[TO_MOVE] == waiting and before is not None
            self._shown[info[MOVER]].append(not noted or self._view(waiting) != before)
        return result

    def _view(self, seat: int) -> bytes | None:
        """What a player sees, but for its mask, which often just says whose turn it is."""
        with contextlib.suppress(Exception):  # A game need not show anything to one who waits.
            view = self._turns.game.observe(self._turns.players[seat])
            if isinstance(view, dict):
                view = {key: part for key, part in view.items() if key != "action_mask"}
            return pickle.dumps(view)
        return None
