"""Builds all that a stored policy needs: the encoder and the network."""

import functools
import math
from collections.abc import Callable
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
from dqn.networks.encoder import InputShape
from dqn.networks.forms.base import ActionForm
from dqn.networks.forms.candidates import ANCHORS, Candidates
from dqn.networks.forms.factored import Factored
from dqn.networks.forms.team import TeamEncoder, TeamNetwork
from dqn.networks.goal_gaps import with_goal_gaps
from dqn.networks.torsos.plain import BoardNet
from dqn.networks.torsos.pooled import Pooled
from dqn.training.precision import takes_bfloat16


def build_exploration(settings: Settings, spaces: Spaces) -> Exploration:
    """It explores each dimension of a factored action on its own, as if that were an env."""
    choices = settings.num_envs * settings.seeds * math.prod(spaces.actions.index_shape)
    exploration = part(settings, "exploration", envs=choices)
    return of_kind(exploration, "exploration", Exploration)


def build_encoder(settings: Settings, spaces: Spaces) -> Any:
    def make(spaces: Spaces) -> Any:
        return part(settings, "encoder", spaces=spaces)

    if spaces.team:
        return TeamEncoder(make(spaces.of_one), spaces.of_one)
    return with_goal_gaps(make, spaces) if settings.hindsight else make(spaces)


def build_network(
    settings: Settings, spaces: Spaces, encoder: Any, exploration: Exploration
) -> nn.Module:
    """One member's network, with weights drawn from torch's generator."""
    memory = memory_maker(settings, spaces)
    team, spaces = spaces.team, spaces.of_one
    anchors, rivals, form = _form(spaces, encoder.shape)
    sizes = {"input_shape": encoder.shape, "num_actions": anchors, "spaces": spaces}
    readout = functools.partial(
        Readout,
        num_actions=anchors,
        rivals=rivals,
        dueling=settings.dueling,
        hidden=settings.stream_hidden,
        shared=settings.shared_hidden,
        linear=exploration.linear,
    )

    def chosen_torso(input_shape: InputShape) -> Any:
        offered = sizes | {"input_shape": input_shape, "before_memory": bool(settings.memory)}
        return of_kind(part(settings, "torso", **offered), "torso", nn.Module)

    def new_torso() -> Any:
        return (
            Pooled(encoder.shape, chosen_torso) if spaces.has_sets else chosen_torso(encoder.shape)
        )

    def chosen_head(features: int) -> Any:
        offered = {"features": features, "readout": readout, "scale_values": settings.scale_values}
        offered |= {"in_team": bool(team)}
        return of_kind(part(settings, "head", **offered, **sizes), "head", Head)

    def head(features: int) -> Head:
        made = exploration.make_head(features, chosen_head, new_torso, encoder.shape, anchors)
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
    has_units &= getattr(encoder, "has_units", True)
    parts |= {
        "scale_inputs": settings.scale_inputs and has_units,
        "newest": getattr(encoder, "newest", None),
        "memory": memory,
        "form": form,
    }
    if form and "form" not in parameters_of(make):
        raise UserError(
            "this network has no argument `form`, so it needs one fixed list of actions, and "
            "cannot take continuous or factored ones or candidates."
        )
    if team:
        make = functools.partial(TeamNetwork, len(team.agents), len(team.kinds), **make.keywords)
    return call(make, "network", **parts, **sizes)


def _form(spaces: Spaces, shape: InputShape) -> tuple[int, int, Callable[[int], ActionForm] | None]:
    """How many anchors the head has, how many of them are rivals, and what makes the form."""
    if spaces.candidates is not None:
        name = spaces.fields[spaces.candidates].name
        return ANCHORS, 1, functools.partial(Candidates, shape, name)
    if spaces.actions.index_shape:
        form = Factored(spaces.actions)
        return sum(form.anchors), max(form.anchors), lambda features: form
    return spaces.actions.count, spaces.actions.count, None


def load_weights(network: nn.Module, weights: dict[str, torch.Tensor], source: str) -> None:
    try:
        network.load_state_dict(weights)
    except RuntimeError as error:
        reason = str(error).splitlines()[1].strip()
        has_boards = any(isinstance(each, BoardNet) for each in network.modules())
        missing = network.state_dict().keys() - weights.keys()
        if has_boards and any(name.startswith("torso.") for name in missing):
            reason = "their torso has other layers. If they are from 0.2, add torso.boards=false."
        elif "scale." in reason and "Missing" in reason:
            reason = (
                "they were trained without running statistics. Add scale_inputs=false "
                "scale_values=false, and any head.low and head.high they had."
            )
        raise UserError(f"the weights of {source} do not fit this network: {reason}") from None
