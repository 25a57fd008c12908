"""`env=none`, for a run that has logged data and no simulator."""

from collections.abc import Sequence
from typing import Any, NoReturn

from dqn.common.errors import UserError
from dqn.envs.backend import EnvSpec
from dqn.envs.batch import Envs
from dqn.envs.spaces import Spaces


class NoEnv(EnvSpec):
    """The spec of an env that does not exist."""

    def __init__(self) -> None:
        self.name = "logged data"

    def make(self, count: int = 1) -> NoReturn:
        raise UserError(
            "there is no env to play: env is none. To judge a policy on logged data, use "
            "`dqn estimate RUN --data FILE`. To play it, use dqn.evaluate(policy, env) in Python."
        )

    make_rendered = make

    def stand_in(self, name: str, spaces: Spaces, seeds: Sequence[int]) -> Envs:
        """A batch of no envs, which tells the rest of a run its `name`, `spaces` and `seeds`."""
        self.name = name
        backend: Any = _Nothing(spaces)
        return Envs(self, 0, seeds, backend)


class _Nothing:
    def __init__(self, spaces: Spaces) -> None:
        self.spaces = spaces

    def close(self) -> None:
        pass
