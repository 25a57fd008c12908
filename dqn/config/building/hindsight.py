"""Builds the reader of `hindsight=`, and refuses the parts beside which it has no meaning."""

from dqn.common.errors import UserError
from dqn.config.building.parts import build_env, of_kind, part
from dqn.config.settings import Settings
from dqn.envs import EnvSpec, Spaces
from dqn.networks import Population
from dqn.replay import Hindsight, Reader, Recent, Sampler
from dqn.targets import Sarsa


def build_hindsight(
    settings: Settings, spaces: Spaces, replay: Sampler, network: Population, env: EnvSpec | None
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
    made = part(settings, "hindsight", env=env or build_env(settings), **offered)
    reader: Reader = of_kind(made, "hindsight", Reader)
    if isinstance(reader, Hindsight) and (scale := network.network.head.return_scale) is not None:
        # From 0, a prize of 1 makes errors far above the 1 − γ that a step loses. The best of many
        # actions then gains more than that at each backup, and the values grow without bound.
        scale.start_at(reader.value_of_a_goal(settings.gamma))
    return reader
