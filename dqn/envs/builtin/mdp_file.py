"""The user's own finite MDP, from a YAML or JSON file, as an env to train on."""

import json
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import gymnasium

from dqn.common.checks import Count, checked
from dqn.common.errors import UserError
from dqn.envs.backend import Backend, EnvSpec, RenderedBackend
from dqn.envs.masks import Masks
from dqn.envs.stepping.serial import SerialBackend

if TYPE_CHECKING:
    from dqn.mdp import MDP  # elsewhere imported on use, because it brings SciPy

# A config holds a larger model as one JSON string. YAML reads that at once, and it is not copied
# or checked value by value whenever the settings are.
_LONGEST_READABLE_MODEL = 20_000


class MDPFileEnv(EnvSpec):
    """A finite MDP, in the format that `dqn solve` reads.

    Args:
        file: A YAML or JSON file.
        data: The file's content, as plain data or as JSON text. With it, the file is not read.
        max_episode_steps: The time limit of an episode.
    """

    max_episode_steps: int

    @checked
    def __init__(
        self, file: str | Path | None = None, data: Any = None, max_episode_steps: Count = 1000
    ) -> None:
        if file is None and data is None:
            raise UserError("env=mdp needs env.file=PATH, a YAML or JSON file.")
        self.file, self.data, self.max_episode_steps = file, data, max_episode_steps
        self.name = "MDP" if file is None else f"MDP/{Path(file).stem}"

    @classmethod
    def embed(cls, node: dict[str, Any]) -> dict[str, Any]:
        """The config node with the file's content in `data`, so that a run can do without it."""
        content = cls(node.get("file"), node.get("data"))._content()
        if not isinstance(content, str):
            text = json.dumps(content, separators=(",", ":"))
            content = text if len(text) > _LONGEST_READABLE_MODEL else content
        return node | {"data": content}

    @cached_property
    def mdp(self) -> "MDP":
        from dqn.mdp import load_mdp, parse_mdp
        from dqn.mdp.files import mdp_from_json

        if self.data is None:
            return load_mdp(self._path)
        try:
            return mdp_from_json(self.data) if isinstance(self.data, str) else parse_mdp(self.data)
        except UserError as error:
            raise UserError(f"{self.file or 'env.data'}: {error}") from None

    @cached_property
    def gamma(self) -> float | None:
        """The discount that `dqn solve` would use."""
        from dqn.mdp.model import DEFAULT_GAMMA

        return DEFAULT_GAMMA if self.mdp.gamma is None else self.mdp.gamma

    def make(self, count: int) -> Backend:
        masks: Masks = "ignored" if self.mdp.legal.all() else "used"
        return SerialBackend([self.make_one] * count, 1, masks)

    def make_one(self) -> gymnasium.Env[Any, Any]:
        from dqn.mdp import MDPEnv

        return gymnasium.wrappers.TimeLimit(MDPEnv(self.mdp), self.max_episode_steps)

    def make_rendered(self) -> RenderedBackend:
        raise UserError(f"{self.name} cannot render: an MDP file holds no pictures.")

    def _content(self) -> Any:
        from dqn.mdp import read_mdp_data

        return read_mdp_data(self._path) if self.data is None else self.data

    @property
    def _path(self) -> Path:
        return Path(self.file or "").expanduser()
