"""The `data` node of a config."""

from typing import Any

from dqn.common.errors import UserError
from dqn.data.log import Log
from dqn.envs.spaces import Spaces


class DataSet:
    """Says where logged steps are, and loads them."""

    def __init__(
        self, source: Any = None, columns: dict[str, Any] | None = None, ignore: Any = ()
    ) -> None:
        self.source, self.columns, self.ignore = source, columns or {}, ignore

    def load(self, spaces: Spaces | None = None) -> Log:
        if isinstance(self.source, Log):
            return self.source
        raise UserError("data.source must be a dqn.data.Log.")
