"""The user's own finite MDP, from a YAML or JSON file, as an env to train on."""

from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import gymnasium

from dqn.common.checks import Count, checked
from dqn.common.errors import UserError
from dqn.envs.backend import Backend, RenderedBackend
from dqn.envs.serial import SerialBackend

if TYPE_CHECKING:
    from dqn.mdp import MDP  # elsewhere imported on use, because it brings SciPy


class MDPFileEnv:
    """`data` is the file's content. When it is given, the file is not read."""

    @checked
    def __init__(
        self, file: str | Path | None = None, data: Any = None, max_episode_steps: Count = 1000
    ) -> None:
        if file is None and data is None:
            raise UserError("env=mdp needs env.file=PATH, a YAML or JSON file.")
        self.file, self.data, self.max_episode_steps = file, data, max_episode_steps

    @classmethod
    def embed(cls, node: dict[str, Any]) -> dict[str, Any]:
        """The config node with the file's content in `data`, so that a run can do without it."""
        return node | {"data": cls(node.get("file"), node.get("data"))._content()}

    @property
    def name(self) -> str:
        return "MDP" if self.file is None else f"MDP/{Path(self.file).stem}"

    @cached_property
    def mdp(self) -> "MDP":
        from dqn.mdp import parse_mdp

        content = self._content()
        try:
            return parse_mdp(content)
        except UserError as error:
            raise UserError(f"{self.file or 'env.data'}: {error}") from None

    @property
    def gamma(self) -> float:
        """What `gamma: null` stands for: the discount that `dqn solve` would use."""
        from dqn.mdp.model import DEFAULT_GAMMA

        return DEFAULT_GAMMA if self.mdp.gamma is None else self.mdp.gamma

    def make(self, count: int) -> Backend:
        return SerialBackend(self.make_one, count, 1, "ignored" if self.mdp.legal.all() else "used")

    def make_one(self) -> gymnasium.Env[Any, Any]:
        from dqn.mdp import MDPEnv

        return gymnasium.wrappers.TimeLimit(MDPEnv(self.mdp), self.max_episode_steps)

    def make_rendered(self) -> RenderedBackend:
        raise UserError(f"{self.name} cannot render: an MDP file holds no pictures.")

    def _content(self) -> Any:
        from dqn.mdp import read_mdp_data

        return read_mdp_data(Path(self.file or "").expanduser()) if self.data is None else self.data
