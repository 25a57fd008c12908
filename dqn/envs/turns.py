"""A PettingZoo game of two players who take turns, as an env that shows the mover's view.

Nothing here imports PettingZoo, which is an extra: its objects are known by their classes' names.
"""

import math
from typing import Any

import gymnasium

from dqn.common.errors import UserError
from dqn.envs.masks import has_mask_key

# In `info`: the seats, 0 or 1, of the player who made the step and of the one who is to move.
MOVER, TO_MOVE = "mover", "to_move"
# They guard against illegal moves and calls out of order, which a backend never makes, and they
# take longer than the rules of a small game do.
_GUARDS = ("OrderEnforcingWrapper", "AssertOutOfBoundsWrapper", "TerminateIllegalWrapper")


class NotASinglePlayerEnv(UserError):
    """A PettingZoo game stands where a Gymnasium env is expected."""

    def __init__(self, name: str) -> None:
        super().__init__(f"{name} is a PettingZoo game. Use env=two_player instead of env=gym.")


def is_pettingzoo(value: Any, *classes: str) -> bool:
    """Whether `value` is of one of PettingZoo's `classes`, or else any of its games."""
    return any(
        kind.__name__ in (classes or ("AECEnv", "ParallelEnv")) and _is_shipped(kind)
        for kind in type(value).__mro__
    )


def _is_shipped(kind: type) -> bool:
    return kind.__module__.startswith("pettingzoo.")


def metadata_of(game: Any) -> dict[str, Any]:
    """Unlike Gymnasium's base class, PettingZoo's gives it no default."""
    return getattr(game, "metadata", {})


def require_turns_of_two(name: str, game: Any) -> None:
    """Refuse what can be told from the game's description. `Turns` watches its rewards."""
    if not is_pettingzoo(game):
        mend = " For a Gymnasium env, use env=gym." * isinstance(game, gymnasium.Env)
        raise UserError(f"{name} must give a pettingzoo.AECEnv, not {type(game).__name__}.{mend}")
    players = list(getattr(game, "possible_agents", ()))
    if len(players) != 2:
        raise UserError(
            f"{name} has {len(players)} possible_agents, and env=two_player needs exactly two."
        )
    for player in players:
        if isinstance(space := game.action_space(player), gymnasium.spaces.Box):
            raise UserError(
                f"{name} has continuous actions ({space}). Q-learning needs Discrete or "
                "MultiDiscrete ones."
            )
    is_parallel = is_pettingzoo(game, "ParallelEnv")
    if is_parallel or metadata_of(game).get("is_parallelizable"):
        sign = "it is a ParallelEnv" if is_parallel else 'metadata["is_parallelizable"] is true'
        raise UserError(
            f"the players of {name} move simultaneously ({sign}). Good play in such a game is "
            "random, which Q-learning cannot learn. env=two_player needs players who take turns."
        )
    for kind in ("observation", "action"):
        first, second = map(getattr(game, f"{kind}_space"), players)
        if first != second:
            raise UserError(
                f"the players of {name} have different {kind} spaces, {first} and {second}. One "
                "network plays both sides, so they must be the same."
            )


class Turns(gymnasium.Env[Any, Any]):
    """A step is one move. It gives the mover's reward, and what the player who is next sees."""

    def __init__(self, game: Any) -> None:
        while type(game).__name__ in _GUARDS and _is_shipped(type(game)):
            game = game.env
        self.game, self._players = game, list(game.possible_agents)
        self.observation_space = game.observation_space(self._players[0])
        self.action_space = game.action_space(self._players[0])
        self.metadata, self.render_mode = metadata_of(game), getattr(game, "render_mode", None)
        self._seat, self._observation = 0, None

    @property
    def unwrapped(self) -> Any:
        return self.game.unwrapped

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        game = self.game
        game.reset(seed=seed)
        player = game.agent_selection
        self._seat, self._observation = self._players.index(player), game.observe(player)
        return self._observation, {**game.infos[player], TO_MOVE: self._seat}

    def step(self, action: Any) -> Any:
        game, mover = self.game, self._seat
        game.step(action)
        reward, player = self._reward(mover), game.agent_selection
        terminated = truncated = False
        if not game.agents or game.terminations[player] or game.truncations[player]:
            if any(not (game.terminations[p] or game.truncations[p]) for p in game.agents):
                game.step(None)  # One player is out, and the other plays on.
                reward, player = reward + self._reward(mover), game.agent_selection
            else:
                terminated = not game.agents or any(game.terminations.values())
                truncated = not terminated
        if not terminated:  # Nothing is learnt from a finished board, and a game need not show it.
            self._seat, self._observation = self._players.index(player), game.observe(player)
        info = {**game.infos.get(player, {}), MOVER: mover, TO_MOVE: self._seat}
        return self._observation, reward, terminated, truncated, info

    def _reward(self, seat: int) -> float:
        rewards, players = self.game.rewards, self._players
        own, other = rewards.get(players[seat], 0), rewards.get(players[1 - seat], 0)
        # A reward that is no finite number is reported later, as in any env.
        if own != -other and math.isfinite(own) and not math.isclose(own, -other, rel_tol=1e-6):
            raise UserError(
                f"the game is not zero-sum: one move gave {players[seat]} a reward of {own}, and "
                f"{players[1 - seat]} one of {other}. env=two_player needs each move to give one "
                "player what it takes from the other."
            )
        return own

    def render(self) -> Any:
        return self.game.render()

    def close(self) -> None:
        self.game.close()


def mask_of(env: gymnasium.Env[Any, Any], observation: Any, info: dict[str, Any]) -> Any | None:
    """The mover's action mask, from either of the places where PettingZoo allows it."""
    in_observation = has_mask_key(env.observation_space)
    return observation["action_mask"] if in_observation else info.get("action_mask")
