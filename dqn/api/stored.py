"""Opens a stored run, after the check on whose code it names."""

from pathlib import Path

import torch

from dqn.api.policy import Policy
from dqn.common.errors import UserError
from dqn.config.build import build_encoder, build_exploration, build_network, load_weights
from dqn.config.settings import Settings
from dqn.config.sources import Sources
from dqn.envs import Spaces
from dqn.networks import Population, QFunction
from dqn.runs.folder import RunFolder
from dqn.runs.trust import trusted_names
from dqn.training.device import choose_device


def open_settings(folder: RunFolder, trust: bool = False) -> Settings:
    """The settings of a stored run, from which only trusted code can be built."""
    stored = folder.load_config()
    try:
        config = Settings.of(stored).model_dump()
    except UserError as error:
        raise UserError(f"{folder.config}: {error}") from None
    allowed = trusted_names(config, folder.path, trust)
    return Settings.of(config, Sources(allowed, run=folder.path))


def load(run: str | Path, best: bool = False, device: str = "cpu", trust: bool = False) -> Policy:
    """The latest policy of the run in the folder `run`, or the `best` in evaluation.

    `trust` allows a run from somebody else to import the code that it names.
    """
    folder = RunFolder(run)
    # bfloat16 is slow on most CPUs, and only ever an approximation of the same weights.
    settings = open_settings(folder, trust).changed(precision="float32", device=str(device))
    stored, place = folder.load_policy(best), choose_device(settings.device)
    try:
        spaces, weights = Spaces.from_description(stored["spaces"]), stored["weights"]
    except (KeyError, TypeError, ValueError) as error:
        raise UserError(f"{folder.policy(best)} is damaged: {error!r}.") from None
    with torch.random.fork_rng([]):
        encoder = build_encoder(settings, spaces)
        network = build_network(settings, spaces, encoder, build_exploration(settings))
    load_weights(network, weights, str(folder.policy(best)))
    q_function = QFunction(encoder, Population([network]).view(noisy=False))
    return Policy(q_function.requires_grad_(False).to(place), spaces, place)
