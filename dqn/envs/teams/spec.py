"""`env=team`: agents that act at the same time, and cooperate."""

import dataclasses
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, Literal

import gymnasium

from dqn.common.checks import Count, checked
from dqn.common.errors import UserError
from dqn.envs.fields import SetField
from dqn.envs.gym import GymEnv, Rows, Workers
from dqn.envs.kinds import is_pettingzoo, metadata_of
from dqn.envs.makers import Maker, find, registered_game
from dqn.envs.objects import EnvCopies, layers
from dqn.envs.spaces import FrameStack
from dqn.envs.teams.joint import JointEnv
from dqn.envs.teams.tuples import TupleGame, has_a_tuple_for_each_agent
from dqn.envs.trials.sharing import Instances
from dqn.envs.trials.trial import Trial


@dataclasses.dataclass(frozen=True)
class TeamMaker(Maker):
    """The user's wrappers are of the game's own kind, so they go around the game itself."""

    max_rows: int = 0

    def __call__(self, index: int = 0) -> gymnasium.Env[Any, Any]:
        joint = JointEnv(self.name, _parallel(super().__call__(index)), self.max_rows)
        return super()._enclosed(joint, self.max_episode_steps)

    def _enclosed(self, env: Any, limit: int | None) -> Any:
        return env

    @staticmethod
    def _checked(env: Any, origin: str) -> Any:
        if is_pettingzoo(env, "AECEnv") and not metadata_of(env).get("is_parallelizable"):
            raise UserError(
                f"the agents of {origin} take turns, and those of a team act at the same time. "
                "For two opponents who take turns, use env=two_player."
            )
        if not (is_pettingzoo(env) or has_a_tuple_for_each_agent(env)):
            given = env.unwrapped if isinstance(env, gymnasium.Env) else env
            raise UserError(
                f"{origin} must give a pettingzoo.ParallelEnv, or a gymnasium.Env whose "
                f"observations and actions are a Tuple over its agents, not {type(given).__name__}."
            )
        return env


def _parallel(game: Any) -> Any:
    if is_pettingzoo(game, "AECEnv"):
        from pettingzoo.utils import aec_to_parallel

        return aec_to_parallel(game)
    return game if is_pettingzoo(game) else TupleGame(game)


class TeamEnv(GymEnv):
    """A cooperative game with PettingZoo's parallel interface. It is played for the mean return.

    Args:
        id: `module:function_or_class`, an id of PettingZoo's or Gymnasium's, such a callable, or a
            game object.
        kwargs: The game's arguments.
        wrappers: Functions of a game that return a game, innermost first.
        max_episode_steps: A time limit.
        frame_stack: How many of its latest observations each agent sees.
        max_rows: The room for the rows of a `Sequence` in an agent's observation.
        workers: The number of worker processes, or 0 to step the games in this one.
        instances: How many instances can play at once without disturbing each other.
        seed_globals: Whether each instance gets seeded streams of its own in place of the
            global generators of NumPy, Python and torch.
    """

    _maker_class = TeamMaker

    @checked
    def __init__(
        self,
        id: Any,
        kwargs: dict[str, Any] | None = None,
        wrappers: Sequence[Callable[..., Any]] = (),
        max_episode_steps: Count | None = None,
        frame_stack: FrameStack = 1,
        max_rows: Rows = 64,
        workers: Workers | Literal["auto"] = "auto",
        instances: Literal[Instances, "auto"] = "auto",
        seed_globals: bool | Literal["auto"] = "auto",
    ) -> None:
        if not (isinstance(id, str) or callable(id)):
            if kwargs:
                raise UserError("env.kwargs cannot change a game that is already made.")
            id = EnvCopies(TeamMaker._checked(id, "env.id"))
        super().__init__(
            id,
            kwargs,
            wrappers,
            max_episode_steps,
            frame_stack,
            workers=workers,
            instances=instances,
            seed_globals=seed_globals,
        )
        self._max_rows = max_rows
        if isinstance(id, EnvCopies):
            game = id.original
            self.name = str(metadata_of(game).get("name") or type(game.unwrapped).__name__)

    @cached_property
    def notes(self) -> list[str]:
        team = self._tried.trial.handling.team
        assert team is not None
        counts = (sum(at == kind for _, kind in team.agents) for at in range(len(team.kinds)))
        who = ", ".join(f"{n} × {kind.name}" for n, kind in zip(counts, team.kinds, strict=True))
        others = [note for note in super().notes if not note.startswith("Action masks")]
        return [f"The agents ({who}) learn as one team, for the mean of their returns.", *others]

    @property
    def _is_cartpole(self) -> bool:
        return False

    def _look_up(self, name: str) -> Any:
        if ":" in name or name in gymnasium.registry:
            return find(name)
        return registered_game(name, "parallel") or registered_game(name, "aec") or find(name)

    @cached_property
    def _maker(self) -> Maker:
        maker = super()._maker
        assert isinstance(maker, TeamMaker)
        return dataclasses.replace(maker, max_rows=self._max_rows)

    def _try_out(self, env: gymnasium.Env[Any, Any]) -> Trial:
        trial = super()._try_out(env)
        team = joint_in(env).team
        handling = dataclasses.replace(trial.handling, team=team)
        if self.frame_stack > 1 and any(isinstance(field, SetField) for field in team.fields):
            raise UserError("env.frame_stack has no meaning for a Sequence. Use memory=gru.")
        return dataclasses.replace(trial, handling=handling)


def joint_in(env: gymnasium.Env[Any, Any]) -> JointEnv:
    return next(layer for layer in layers(env) if isinstance(layer, JointEnv))
