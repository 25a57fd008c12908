"""A PettingZoo game of two players who take turns, as an env that shows the mover's view."""

from typing import Any

import gymnasium
import numpy as np

from dqn.common.errors import UserError
from dqn.envs.games.game_rewards import MoveRewards
from dqn.envs.kinds import is_pettingzoo, is_pettingzoos_own, metadata_of
from dqn.envs.masks import MaskSource, has_mask_key, masks_in

# In `info`: the seats, 0 or 1, of the player who made the step and of the one who is to move.
MOVER, TO_MOVE = "mover", "to_move"
# Where `AECEnv._deads_step_first` keeps the player whose turn it was.
_SKIPPED = "_skip_agent_selection"
# They guard against illegal moves and calls out of order, which a backend never makes, and they
# take longer than the rules of a small game do.
_GUARDS = ("OrderEnforcingWrapper", "AssertOutOfBoundsWrapper", "TerminateIllegalWrapper")


def require_turns_of_two(name: str, game: Any) -> None:
    """Refuse what can be told from the game's description. `Turns` watches its rewards."""
    if not is_pettingzoo(game):
        mend = " For a Gymnasium env, use env=gym." if isinstance(game, gymnasium.Env) else ""
        raise UserError(f"{name} must give a pettingzoo.AECEnv, not {type(game).__name__}.{mend}")
    if is_pettingzoo(game, "ParallelEnv"):
        raise simultaneous(name, "it is a ParallelEnv")
    if metadata_of(game).get("is_parallelizable"):
        raise simultaneous(name, 'metadata["is_parallelizable"] is true')
    players = list(getattr(game, "possible_agents", ()))
    if len(players) != 2:
        raise UserError(
            f"{name} has {len(players)} possible_agents, and env=two_player needs exactly two."
        )
    for player in players:
        if isinstance(space := game.action_space(player), gymnasium.spaces.Box):
            raise UserError(
                f"{name} has continuous actions ({space}). A game of two players needs Discrete or "
                "MultiDiscrete ones."
            )
    if type(game.unwrapped).__name__.startswith("OpenSpielCompatibility"):  # Shimmy's adapter
        kind = game.unwrapped.game_type
        if kind.dynamics.name == "SIMULTANEOUS":
            raise simultaneous(name, f"OpenSpiel says so of {kind.short_name}")
    for part in ("observation", "action"):
        first, second = map(getattr(game, f"{part}_space"), players)
        if first != second:
            raise UserError(
                f"the players of {name} have different {part} spaces, {first} and {second}. One "
                "network plays both sides, so they must be the same."
            )


def simultaneous(name: str, sign: str) -> UserError:
    return UserError(
        f"the players of {name} move simultaneously ({sign}), and env=two_player needs players "
        "who take turns. If they cooperate, use env=team. Between opponents, good play in such a "
        "game may have to be random, which Q-learning cannot learn."
    )


class Turns(gymnasium.Env[Any, Any]):
    """A step is one move. It gives the mover's reward, and what the player who is next sees.

    Args:
        game: The game.
        alternates: Whether it is known that no player moves twice in a row.
    """

    def __init__(self, game: Any, alternates: bool = False) -> None:
        while type(game).__name__ in _GUARDS and is_pettingzoos_own(type(game)):
            game = game.env
        self.game, self.players, self._alternates = game, list(game.possible_agents), alternates
        self.observation_space = game.observation_space(self.players[0])
        self.action_space = game.action_space(self.players[0])
        self.metadata, self.render_mode = metadata_of(game), getattr(game, "render_mode", None)
        self.seat, self._observation = 0, None
        self._rewards = MoveRewards(game, self.players)

    @property
    def unwrapped(self) -> Any:
        return self.game.unwrapped

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        game = self.game
        vars(game.unwrapped).pop(_SKIPPED, None)  # The dead players' steps would have cleared it.
        game.reset(seed=seed)
        self._rewards.start()
        player = game.agent_selection
        self.seat, self._observation = self.players.index(player), game.observe(player)
        return self._observation, {**game.infos[player], TO_MOVE: self.seat}

    def step(self, action: Any) -> Any:
        game, mover = self.game, self.seat
        game.step(action)
        player, reward = game.agent_selection, 0.0
        terminated = truncated = False
        if not game.agents or game.terminations[player] or game.truncations[player]:
            if any(not (game.terminations[p] or game.truncations[p]) for p in game.agents):
                reward = self._rewards.of(mover, is_over=False)
                game.step(None)  # One player is out, and the other plays on.
                player = game.agent_selection
            else:
                terminated = not game.agents or any(game.terminations.values())
                truncated = not terminated
        reward += self._rewards.of(mover, terminated or truncated)
        if truncated:
            player = self._next_mover(mover)
        if not terminated:  # Nothing is learnt from a finished board, and a game need not show it.
            self.seat, self._observation = self.players.index(player), game.observe(player)
        info = {**game.infos.get(player, {}), MOVER: mover, TO_MOVE: self.seat}
        return self._observation, reward, terminated, truncated, info

    def _next_mover(self, mover: int) -> Any:
        """Whose turn it would be in a game that has cut itself short. The game is told so.

        By then, `agent_selection` names whoever is to leave first.
        """
        game, inner, players = self.game, self.game.unwrapped, self.players
        skipped = vars(inner).get(_SKIPPED)
        player = game.agent_selection if skipped is None else skipped
        if self._alternates:
            player = players[1 - mover]
        for candidate in (player, players[1 - players.index(player)], player):
            if game.agent_selection != candidate:
                inner.agent_selection = candidate  # Many games show a mask only to this player.
            mask = mask_of(self, game.observe(candidate), game.infos.get(candidate, {}))
            if mask is None or np.hstack(mask).any():
                break
        return candidate

    def render(self) -> Any:
        return self.game.render()

    def close(self) -> None:
        self.game.close()


def mask_source_of(env: gymnasium.Env[Any, Any]) -> MaskSource:
    """PettingZoo allows two places. A loaded policy should need nothing but the observation."""
    return "observation" if has_mask_key(env.observation_space) else "info"


def mask_of(env: gymnasium.Env[Any, Any], observation: Any, info: dict[str, Any]) -> Any | None:
    """The mover's action mask, as the game gives it."""
    source = mask_source_of(env)
    return masks_in([source], observation, info).get(source)
