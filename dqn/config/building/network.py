"""Builds all that a stored policy needs: the encoder and the network."""

import functools
from typing import Any

import torch
from torch import nn

from dqn.common.errors import UserError
from dqn.config.building.instantiate import call, parameters_of
from dqn.config.building.memory import memory_maker
from dqn.config.building.parts import of_kind, part, part_factory
from dqn.config.settings import Settings
from dqn.envs import Spaces
from dqn.exploration import Exploration
from dqn.networks import Head, Readout
from dqn.networks.goal_gaps import with_goal_gaps
from dqn.training.precision import takes_bfloat16


def build_exploration(settings: Settings) -> Exploration:
    exploration = part(settings, "exploration", envs=settings.num_envs * settings.seeds)
    return of_kind(exploration, "exploration", Exploration)


def build_encoder(settings: Settings, spaces: Spaces) -> Any:
    def make(spaces: Spaces) -> Any:
        return part(settings, "encoder", spaces=spaces)

    return with_goal_gaps(make, spaces) if settings.hindsight else make(spaces)


def build_network(
    settings: Settings, spaces: Spaces, encoder: Any, exploration: Exploration
) -> nn.Module:
    """One member's network, with weights drawn from torch's generator."""
    sizes = {"input_shape": encoder.shape, "num_actions": spaces.actions.count, "spaces": spaces}
    readout = functools.partial(
        Readout,
        num_actions=spaces.actions.count,
        dueling=settings.dueling,
        hidden=settings.stream_hidden,
        shared=settings.shared_hidden,
        linear=exploration.linear,
    )

    def new_torso() -> Any:
        torso = part(settings, "torso", before_memory=bool(settings.memory), **sizes)
        return of_kind(torso, "torso", nn.Module)

    def chosen_head(features: int) -> Any:
        offered = {"features": features, "readout": readout, "scale_values": settings.scale_values}
        return of_kind(part(settings, "head", **offered, **sizes), "head", Head)

    def head(features: int) -> Head:
        shapes = encoder.shape, spaces.actions.count
        made = exploration.make_head(features, chosen_head, new_torso, *shapes)
        if settings.action_filter:
            made = part(settings, "action_filter", head=made, features=features, **sizes)
        return made

    make = part_factory(settings, "network")
    if readout.keywords["linear"] is not nn.Linear and "head" not in parameters_of(make):
        raise UserError(
            "this exploration works through the layers of a head, and this learner has none. "
            "Use exploration=epsilon_greedy."
        )
    torso = new_torso() if "torso" in parameters_of(make) else None
    bfloat16 = takes_bfloat16(settings.precision, torso, encoder.shape)
    parts = {"torso": torso, "head": head, "bfloat16": bfloat16, "seeds": settings.seeds}
    # Flags have no units, and standardizing would blow the rare ones up.
    has_units = any(field.dtype != "bool" for field in spaces.fields)
    parts |= {
        "scale_inputs": settings.scale_inputs and has_units,
        "newest": getattr(encoder, "newest", None),
        "memory": memory_maker(settings, spaces),
    }
    return call(make, "network", **parts, **sizes)


def load_weights(network: nn.Module, weights: dict[str, torch.Tensor], source: str) -> None:
    try:
        network.load_state_dict(weights)
    except RuntimeError as error:
        reason = str(error).splitlines()[1].strip()
        if "scale." in reason and "Missing" in reason:
            reason = (
                "they were trained without running statistics. Add scale_inputs=false "
                "scale_values=false, and any head.low and head.high they had."
            )
        raise UserError(f"the weights of {source} do not fit this network: {reason}") from None
