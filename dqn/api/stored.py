"""Opens a stored run, after the check on whose code it names."""

import functools
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch

from dqn.acting import QFunction
from dqn.api.policies.policy import Policy
from dqn.api.policies.team import TeamPolicy
from dqn.common.errors import UserError, suggestion
from dqn.common.import_path import keeping_import_path
from dqn.config.building.network import (
    build_encoder,
    build_exploration,
    build_network,
    load_weights,
)
from dqn.config.building.parts import part
from dqn.config.composing.keywords import AGAIN, with_objects
from dqn.config.settings import Settings
from dqn.config.sources import Sources
from dqn.data.holdout import Holdout
from dqn.data.matching import listed_actions
from dqn.envs import Spaces
from dqn.networks import Population
from dqn.networks.critic import Critic
from dqn.runs.folder import RunFolder
from dqn.runs.trust import trusted_names
from dqn.training.device import choose_device


def open_settings(folder: RunFolder, trust: bool = False) -> Settings:
    """The settings of a stored run, from which only trusted code can be built.

    With `trust`, `folder` also reads its files through links from here on.
    """
    folder.follows_links = trust
    stored = folder.load_config()
    try:
        config = Settings.of(stored).model_dump()
    except UserError as error:
        raise UserError(f"{folder.config}: {error}") from None
    allowed = trusted_names(config, folder.path, trust)
    return Settings.of(config, Sources(allowed, run=folder.path))


def open_with(folder: RunFolder, trust: bool, parts: Mapping[str, Any]) -> Settings:
    """As `open_settings`, with the `parts` that the caller passes again."""
    for key in parts:
        if key not in AGAIN:
            hint = suggestion(key, [*AGAIN, "best", "device", "trust"])
            raise UserError(f"unknown argument {key!r}: it is no part of an agent.{hint}")
    settings = open_settings(folder, trust)
    return with_objects(settings, parts) if parts else settings


def load(
    run: str | os.PathLike[str],
    best: bool = False,
    device: str = "cpu",
    trust: bool = False,
    **parts: Any,
) -> Policy:
    """Load the policy of a stored run.

    Args:
        run: The run folder. Of a run with several seeds, name one: `runs/a/seed_0`.
        best: The policy that did best in evaluation, rather than the latest.
        device: `cpu`, `cuda` or `cuda:N`.
        trust: Let a run from somebody else import the code that it names.
        **parts: The parts of the network that `dqn.train` was given and the folder cannot name,
            such as `torso=Mine` for a class of a notebook. Their weights come from the run. No
            env, callback or loss term is needed.

    Returns:
        A policy, whose `act` takes an observation and gives the greedy action.

    Raises:
        UserError: The run is damaged or not trusted, or a part has to be passed again.
    """
    folder = RunFolder(Path(run))
    with keeping_import_path():
        settings = open_with(folder, trust, parts)
        return policy_of(settings, folder.load_policy(best), folder.policy(best), device)


def policy_of(
    settings: Settings, stored: dict[str, Any], file: Path, device: str = "cpu"
) -> Policy:
    """The policy that `stored`, the content of `file`, holds the weights of."""
    # bfloat16 is slow on most CPUs, and only ever an approximation of the same weights.
    settings = settings.changed(precision="float32", device=str(device), seeds=1)
    place = choose_device(settings.device)
    try:
        spaces, weights = Spaces.from_description(stored["spaces"]), stored["weights"]
        critic = Critic.of(spaces, stored["critic"]).to(place) if "critic" in stored else None
        holdout = Holdout(**stored["holdout"]) if "holdout" in stored else None
    except (KeyError, TypeError, ValueError, RuntimeError) as error:
        raise UserError(f"{file} is damaged: {error!r}.") from None
    with torch.random.fork_rng([]):
        encoder = build_encoder(settings, spaces)
        network = build_network(settings, spaces, encoder, build_exploration(settings, spaces))
    load_weights(network, weights, str(file))
    q_function = QFunction(encoder, Population([network]).view(noisy=False))
    # Unless the user picks one, a run starts only if all the masks that its env gives are alike.
    masks_agree = settings.env.get("mask_source") == "auto"
    q_function.requires_grad_(False).to(place)
    to_returns = None
    # Only ours is built: a policy must open without the code of a user's rule.
    if settings.target.get("_target_") == "dqn.targets.Munchausen":
        scale = q_function.network.network.head.return_scale
        unit = torch.ones((), device=place) if scale is None else scale.unit
        to_returns = functools.partial(part(settings, "target").returns, unit=unit)
    if spaces.team:
        return TeamPolicy(q_function, spaces, place, to_returns=to_returns)
    actions = listed_actions(settings.data)
    return Policy(q_function, spaces, place, masks_agree, critic, holdout, to_returns, actions)
