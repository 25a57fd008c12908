"""Builds the reader of `hindsight=`, and refuses the parts beside which it has no meaning."""

from dqn.common.errors import UserError
from dqn.config.parts import build_env, part
from dqn.config.settings import Settings
from dqn.envs import EnvSpec, Spaces
from dqn.replay import Reader, Recent, Sampler
from dqn.targets import Sarsa


def build_hindsight(
    settings: Settings, spaces: Spaces, replay: Sampler, env: EnvSpec | None
) -> Reader:
    """The reader that `settings.hindsight` names. An `env` saves making that of the settings."""
    if isinstance(replay, Recent):
        raise UserError(
            "hindsight takes its goals from the later steps of an episode, and replay=none learns "
            "from a step before they have happened. Use replay=uniform."
        )
    if isinstance(part(settings, "target", gamma=settings.gamma), Sarsa):
        raise UserError(
            "target=sarsa backs up the action that was taken next, which was chosen for the real "
            "goal and says nothing of one given in hindsight. Use target=expected_sarsa."
        )
    offered = {"spaces": spaces, "clip_rewards": settings.clip_rewards}
    reader = part(settings, "hindsight", env=env or build_env(settings), **offered)
    if not isinstance(reader, Reader):
        name = type(reader).__name__
        raise UserError(f"hindsight must be a subclass of dqn's Reader, and {name} is not.")
    return reader
