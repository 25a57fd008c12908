"""What a move earns in a PettingZoo game, which may say so in `rewards` or only in `last()`."""

import contextlib
import inspect
import math
from typing import Any

from dqn.common.errors import UserError


class MoveRewards:
    """Reads the reward of each move of `game`, and refuses one that is not zero-sum.

    `last()` gives a player's rewards since its own last move, though many games never restart the
    sum. Either way, the sum of the player who did not move changes by just what the move gave it.
    """

    def __init__(self, game: Any, players: list[Any]) -> None:
        self._game, self._players = game, players
        takes_flag = "observe" in inspect.signature(game.last).parameters
        self._without_observing = {"observe": False} if takes_flag else {}
        self._fills_rewards = False
        self.start()

    def start(self) -> None:
        """A new game has begun."""
        self._sums = [0.0, 0.0]

    def of(self, seat: int, is_over: bool) -> float:
        """What the move just made gave to the player in `seat`, who made it."""
        rewards, players = getattr(self._game, "rewards", {}), self._players
        own, other = rewards.get(players[seat], 0), rewards.get(players[1 - seat], 0)
        if self._fills_rewards and not (own or other or is_over or any(self._sums)):
            return 0.0  # Most moves of most games end here.
        before = self._sums
        if not (is_over and own):
            self._sums = [self._sum(0), self._sum(1)]
        if own or other:
            self._fills_rewards = True
        elif not self._fills_rewards or (is_over and any(self._sums)):
            other, own = self._sums[1 - seat] - before[1 - seat], self._sums[seat]
            if _cancel(own - before[seat], other):
                own = -other
        # A reward that is no finite number is reported later, as in any env.
        if not _cancel(own, other) and math.isfinite(own):
            raise UserError(
                f"the game is not zero-sum: one move gave {players[seat]} a reward of {own}, and "
                f"{players[1 - seat]} one of {other}. env=two_player needs each move to give one "
                "player what it takes from the other."
            )
        return own

    def _sum(self, seat: int) -> float:
        """The reward that `last()` would give, if it were the turn of the player in `seat`."""
        inner = self._game.unwrapped
        # A game need not keep what `last()` reads, least of all for a player who has left.
        with contextlib.suppress(AttributeError, KeyError):
            selected, inner.agent_selection = inner.agent_selection, self._players[seat]
            try:
                return float(self._game.last(**self._without_observing)[1])
            finally:
                inner.agent_selection = selected
        return self._sums[seat]


def _cancel(own: float, other: float) -> bool:
    return own == -other or math.isclose(own, -other, rel_tol=1e-6)
