"""Composes configs with Hydra, and leaves Hydra as it was found."""

import contextlib
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from hydra import initialize_config_dir
from hydra.core.config_loader import ConfigLoader
from hydra.core.config_store import ConfigStore
from hydra.core.global_hydra import GlobalHydra
from hydra.core.hydra_config import HydraConfig
from hydra.core.plugins import Plugins
from hydra.types import RunMode
from hydra.version import VersionBase
from omegaconf import DictConfig, open_dict

from dqn.common.errors import UserError
from dqn.common.shipped import SHIPPED
from dqn.config.composing.folders import IN_USE, UserFolder, UserFolders
from dqn.config.composing.mistakes import explained, refuse_misused_groups, refuse_unused_hydra_keys
from dqn.config.composing.syntax import quoted

VERSION_BASE = "1.3"
_HYDRAS_OWN = ("hydra", "_dummy_empty_config_.yaml")  # in its ConfigStore


@contextlib.contextmanager
def own_hydra(folders: Iterable[str | Path] = ()) -> Iterator[None]:
    """Within this block Hydra is ours: it searches `folders` too, and its errors are explained.

    The caller may be a Hydra app itself, whose state is set aside meanwhile.
    """
    paths = tuple(Path(folder).expanduser().absolute() for folder in folders)
    for path in paths:
        if not path.is_dir():
            raise UserError(f"the config folder {path} is not a folder, or does not exist.")
    for plugin in (UserFolder, UserFolders):
        Plugins.instance().register(plugin)
    app, job, version = GlobalHydra.instance(), HydraConfig.instance(), VersionBase.instance()
    store = ConfigStore.instance()
    theirs = app.hydra, job.cfg, version.version_base, store.repo
    app.clear()
    # Hydra would take a schema that they stored as `config` for the schema of our config.yaml.
    store.repo = {name: entry for name, entry in store.repo.items() if name in _HYDRAS_OWN}
    token = IN_USE.set(paths)
    try:
        with explained():
            yield
    finally:
        IN_USE.reset(token)
        app.hydra, job.cfg, version.version_base, store.repo = theirs
        GlobalHydra.set_instance(app)


@contextlib.contextmanager
def config_loader(folders: Iterable[str | Path] = ()) -> Iterator[ConfigLoader]:
    """Hydra's loader for dqn's configs and those in `folders`."""
    with own_hydra(folders), initialize_config_dir(str(SHIPPED), version_base=VERSION_BASE):
        yield GlobalHydra.instance().config_loader()


@contextlib.contextmanager
def composed(
    overrides: Sequence[str], folders: Iterable[str | Path] = (), name: str = "config"
) -> Iterator[tuple[DictConfig, Any]]:
    """The config of one run, and Hydra's own part of it. Resolve it within the block.

    Args:
        overrides: As on the command line, such as `["env=acrobot", "lr=1e-4"]`.
        folders: The user's own config folders, as `--config-dir` names them.
        name: The primary config file.
    """
    arguments = [quoted(override, sweeping=False) for override in overrides]
    refuse_misused_groups(arguments)
    with config_loader(folders) as loader:
        yield split(loader.load_configuration(name, arguments, RunMode.RUN))


def split(config: DictConfig) -> tuple[DictConfig, Any]:
    """Take Hydra's own part out of `config`, and let `${hydra:...}` read it."""
    refuse_unused_hydra_keys(config.hydra)
    HydraConfig.instance().set_config(config)
    with open_dict(config):
        return config, config.pop("hydra")
