"""`env=service`, for a run whose steps come from the program that calls `dqn.Agent`."""

from typing import Any, Literal, NoReturn

import gymnasium

from dqn.common.checks import checked
from dqn.common.errors import UserError
from dqn.envs.backend import EnvSpec
from dqn.envs.gym import Rows
from dqn.envs.spaces import Spaces
from dqn.envs.stepping.serial import Handling
from dqn.envs.trials.rows import RowSearch


class Service(EnvSpec):
    """The spec of a program that cannot be played. The arguments are as for `GymEnv`."""

    name = "service"

    @checked
    def __init__(
        self, candidates: bool | str = "auto", max_rows: Rows | Literal["auto"] = "auto"
    ) -> None:
        self.candidates, self.max_rows = candidates, max_rows

    def make(self, count: int = 1) -> NoReturn:
        raise UserError(
            "this is the run of a service, which has no env to play. It learns while your program "
            "has it open, with dqn.Agent(observation_space, action_space, run_dir=RUN). To judge "
            "it, use `dqn record RUN --out FILE` and `dqn estimate RUN --data FILE`, or "
            "dqn.evaluate(dqn.load(RUN), env) in Python."
        )

    make_rendered = make

    def spaces(self, observations: gymnasium.Space[Any], actions: gymnasium.Space[Any]) -> Spaces:
        """Those that an env with these Gymnasium spaces would have."""
        env: gymnasium.Env[Any, Any] = gymnasium.Env()
        env.observation_space, env.action_space = observations, actions
        inside = isinstance(observations, gymnasium.spaces.Dict) and "action_mask" in [
            *observations
        ]
        handling = Handling("observation" if inside else "info")
        handling = RowSearch(env, self.candidates, self.max_rows, inside).settled(handling, False)
        has_masks = inside or handling.sets.candidates is not None
        return handling.spaces(env, 1, "used" if has_masks else "ignored")
