"""The config that a sweep starts from, which chooses its sweeper, its launcher and its folder."""

import contextlib
from collections.abc import Iterator

import yaml
from hydra.core.config_loader import ConfigLoader
from hydra.core.config_store import ConfigStore
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.plugins import Plugins
from hydra.plugins.config_source import ConfigLoadError
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf

from dqn.common.shipped import SHIPPED


def outline(loader: ConfigLoader, name: str, overrides: list[str]) -> DictConfig:
    """The config without the swept values. Each job's own config is checked in full later."""
    lenient, typed = [], []
    for override in OverridesParser.create(loader).parse_overrides(overrides):
        line = str(override.input_line)
        if not override.is_hydra_override():
            typed.append(line)
            if override.is_sweep_override():
                continue
            if not loader.get_group_options(override.key_or_group):
                if override.is_delete():
                    continue
                # The key may belong to a swept option: experiment=dqn,rainbow env.game=pong.
                line = f"++{line.lstrip('+')}"
        lenient.append(line)
    config = loader.load_configuration(name, lenient, RunMode.MULTIRUN)
    config.hydra.overrides.task = typed
    return config


@contextlib.contextmanager
def plugin_defaults() -> Iterator[None]:
    """Hydra does not let a file stand in for a plugin's config, and Optuna's would minimise."""
    Plugins.instance()  # The plugins store their configs as they are found.
    store = ConfigStore.instance()
    text = (SHIPPED / "hydra" / "plugins.yaml").read_text("utf-8")
    with contextlib.ExitStack() as restore:
        for path, changes in yaml.safe_load(text).items():
            group, _, name = f"hydra/{path}".rpartition("/")
            with contextlib.suppress(ConfigLoadError):  # not installed
                theirs = store.load(f"{group}/{name}.yaml")
                place = group, theirs.package, theirs.provider
                restore.callback(store.store, name, theirs.node, *place)
                store.store(name, OmegaConf.merge(theirs.node, changes), *place)
        yield
