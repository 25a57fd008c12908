"""Self-play on a PettingZoo game: one agent makes the moves of both players."""

import dataclasses
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Literal

import gymnasium

from dqn.common.checks import Count, CountOrZero, checked
from dqn.common.errors import UserError
from dqn.envs.games.game_trial import MOVES_TO_CHECK, TurnOrder
from dqn.envs.games.turns import (
    Turns,
    mask_source_of,
    require_turns_of_two,
    simultaneous,
)
from dqn.envs.gym import GymEnv, Workers
from dqn.envs.kinds import is_pettingzoo, metadata_of
from dqn.envs.makers import Maker, find, registered_game
from dqn.envs.objects import EnvCopies
from dqn.envs.spaces import Spaces
from dqn.envs.trials.sharing import Instances
from dqn.envs.trials.trial import Trial
from dqn.envs.trials.tried import TriedEnv

RANDOM = "random"


@dataclasses.dataclass(frozen=True)
class GameMaker(Maker):
    """The user's wrappers are PettingZoo's kind, so they go around the game itself."""

    outermost: Callable[[Any], gymnasium.Env[Any, Any]] | None = None
    alternates: bool = False

    def __call__(self, index: int = 0) -> gymnasium.Env[Any, Any]:
        turns = Turns(super().__call__(index), self.alternates)
        env = super()._enclosed(turns, self.max_episode_steps)
        return self.outermost(env) if self.outermost else env

    def _enclosed(self, env: Any, limit: int | None) -> Any:
        return env

    @staticmethod
    def _checked(env: Any, origin: str) -> Any:
        require_turns_of_two(origin, env)
        return env


class TwoPlayerEnv(GymEnv):
    """A turn-based, zero-sum game of two players, with PettingZoo's AEC interface.

    Args:
        id: An id of PettingZoo's, `module:function_or_class`, such a callable, or a game object.
        kwargs: The game's arguments.
        wrappers: Functions of a game that return a game, innermost first.
        opponents: Whom evaluation plays against, in turn: `random`, a run folder,
            `module:function`, a function, or a policy. Training never meets them.
        random_opening: How many moves at the start of each game of evaluation are random, whoever
            is to move. "auto" is 2 against a trained agent with no memory, which would otherwise
            play the same game every time, and else 0.
        max_episode_steps: A limit on the moves of a game, both players' together.
        frame_stack: It must be 1.
        workers: The number of worker processes, or 0 to step the games in this one.
        instances: How many instances can play at once without disturbing each other.
        seed_globals: Whether each instance gets seeded streams of its own in place of the
            global generators of NumPy, Python and torch.
    """

    _maker_class = GameMaker

    @checked
    def __init__(
        self,
        id: Any,
        kwargs: dict[str, Any] | None = None,
        wrappers: Sequence[Callable[..., Any]] = (),
        opponents: Any = RANDOM,
        random_opening: CountOrZero | Literal["auto"] = "auto",
        max_episode_steps: Count | None = None,
        frame_stack: int = 1,
        workers: Workers | Literal["auto"] = "auto",
        instances: Literal[Instances, "auto"] = "auto",
        seed_globals: bool | Literal["auto"] = "auto",
    ) -> None:
        if frame_stack != 1:
            raise UserError(
                f"env.frame_stack={frame_stack} has no meaning in self-play: the stack would hold "
                "the other player's observations, which an agent in a real game never gets. Put "
                "the history into the game's own observation."
            )
        self.opponents, self.random_opening = listed(opponents), random_opening
        if not self.opponents:
            raise UserError("env.opponents needs at least one opponent, such as random.")
        if is_pettingzoo(id):
            if kwargs:
                raise UserError("env.kwargs cannot change a game that is already made.")
            id = EnvCopies(id)
        elif isinstance(id, gymnasium.Env) or not (isinstance(id, str) or callable(id)):
            require_turns_of_two("env.id", id)
        super().__init__(
            id,
            kwargs,
            wrappers,
            max_episode_steps,
            workers=workers,
            instances=instances,
            seed_globals=seed_globals,
        )
        if isinstance(id, EnvCopies):
            self.name = str(
                metadata_of(id.original).get("name") or type(id.original.unwrapped).__name__
            )

    @classmethod
    def embed(cls, node: dict[str, Any]) -> dict[str, Any]:
        """The config node with whole paths to other runs, so that it opens from any folder."""
        opponents = [
            str(Path(each).expanduser().resolve()) if names_a_run(each) else each
            for each in listed(node.get("opponents", RANDOM))
        ]
        return node | {"opponents": opponents}

    @property
    def spaces(self) -> Spaces:
        _ = self._tried  # Its trial notes them.
        return self._spaces

    @property
    def _is_cartpole(self) -> bool:
        return False

    def _look_up(self, name: str) -> Any:
        source = find(name) if name.rpartition(":")[0] else registered_game(name, "aec")
        if not callable(source):
            raise _no_game(name)
        return source

    def _try(self) -> TriedEnv:
        tried = super()._try()
        assert isinstance(tried.maker, GameMaker)
        return tried._replace(maker=dataclasses.replace(tried.maker, alternates=self._alternates))

    def _try_out(self, env: gymnasium.Env[Any, Any]) -> Trial:
        self.mask_source = mask_source_of(env)
        trial = super()._try_out(env)
        order = TurnOrder(env)
        for _ in trial.play(trial.backend(order), 1, MOVES_TO_CHECK) if self.may_step else ():
            pass
        if (player := order.hidden_mover) is not None:
            raise simultaneous("this game", f"no move of {player} shows before the other's reply")
        self._alternates = order.alternates and self.may_step
        handling = dataclasses.replace(trial.handling, two_player=True)
        trial = dataclasses.replace(trial, handling=handling)
        self._spaces = trial.backend(env).spaces
        return trial


def _no_game(name: str) -> UserError:
    return UserError(
        f"env.id={name} names no game. Write an id of PettingZoo's, such as classic/tictactoe_v3, "
        "or module:function. For a Gymnasium env, use env=gym."
    )


def listed(opponents: Any) -> list[Any]:
    return list(opponents) if isinstance(opponents, list | tuple) else [opponents]


def names_a_run(opponent: Any) -> bool:
    """Text is a run's folder, unless it is `random` or has the form `module:function`."""
    if not isinstance(opponent, str) or opponent == RANDOM:
        return False
    module, _, function = opponent.partition(":")
    return not all(part.isidentifier() for part in (*module.split("."), *function.split(".")))
