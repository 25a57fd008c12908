"""Turns the names in `env.opponents` into players. One may be a stored run, hence this layer."""

import functools
import os
from pathlib import Path
from typing import Any

from dqn.api.policies.masks import ALL
from dqn.api.policies.policy import Policy
from dqn.api.stored import load
from dqn.common.errors import UserError
from dqn.common.import_path import resolve
from dqn.envs import EnvSpec
from dqn.envs.fit import require_fit
from dqn.envs.games.match import Match, Opponent, Play
from dqn.envs.games.two_player import RANDOM, TwoPlayerEnv, listed, names_a_run
from dqn.runs.folder import RunFolder
from dqn.training.evaluation.players import Offering

_OPENING_AGAINST_AN_AGENT = 2


def as_evaluated(spec: EnvSpec, opponents: Any = None, trust: bool = False) -> EnvSpec:
    """A two-player game against its opponents. Any other env is evaluated as it is.

    Args:
        spec: The env.
        opponents: They take the place of the game's own.
        trust: Let an opponent's run from somebody else import the code that it names.
    """
    if not isinstance(spec, TwoPlayerEnv):
        if opponents is not None:
            raise UserError(f"only a two-player game has opponents, and {spec.name} is none.")
        return spec
    players: list[Opponent] = []
    for given in spec.opponents if opponents is None else listed(opponents):
        player = _opponent(
            os.fsdecode(given) if isinstance(given, os.PathLike) else given, spec, trust
        )
        if any(player.name == other.name for other in players):
            player = player._replace(name=f"{player.name}_{len(players) + 1}")
        if isinstance(spec.random_opening, int):
            player = player._replace(opening=spec.random_opening)
        players.append(player)
    if not players:
        raise UserError("there must be at least one opponent, such as random.")
    return Match(spec, players)


def _opponent(given: Any, game: TwoPlayerEnv, trust: bool) -> Opponent:
    if isinstance(given, str) and given == RANDOM:
        return Opponent(RANDOM)
    name, player = _name(given), given
    try:
        if names_a_run(given):
            folder, best = RunFolder.of_policy(Path(given))
            if not folder.path.is_dir():
                raise UserError("it is not random, module:function or an existing run folder.")
            name = f"{folder.path.name}_best" if best else folder.path.name
            player = load(folder.path, best, trust=trust)
        elif isinstance(given, str):
            try:
                player = resolve(given)
            except (ImportError, AttributeError) as error:
                raise UserError(f"it cannot be imported: {error}.") from None
        if isinstance(player, Policy):
            if not player.spaces.two_player:
                raise UserError("it was not trained with env=two_player.")
            require_fit(player.spaces, game.spaces, "this game")
            # A memory would miss what the opening showed.
            opening = 0 if player.q_function.state_size else _OPENING_AGAINST_AN_AGENT
            return Opponent(name, lambda: _acting(player.episode()), opening)
        function = Offering(player)
        return Opponent(name, lambda: function)
    except UserError as error:
        raise UserError(
            f"the opponent {given if isinstance(given, str) else name}: {error}"
        ) from None


def _acting(policy: Policy) -> Play:
    """A turn that has no mask allows every move, as it does in training."""
    return lambda observation, mask, rng: policy.act(observation, ALL if mask is None else mask)


def _name(given: Any) -> str:
    if isinstance(given, str):
        return given.rpartition(":")[2]
    given = given.func if isinstance(given, functools.partial) else given
    return str(getattr(given, "__name__", type(given).__name__.lower())).strip("<>")
