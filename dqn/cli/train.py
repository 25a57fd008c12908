"""`dqn train`: compose a config with Hydra, and train it, or sweep over many."""

import contextlib
import sys
from collections.abc import Iterator
from importlib import resources
from typing import Any
from unittest import mock

import hydra
import yaml
from hydra._internal.config_loader_impl import ConfigLoaderImpl
from hydra.core.config_store import ConfigStore
from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.types import Override
from hydra.core.plugins import Plugins
from hydra.errors import ConfigCompositionException, MissingConfigException
from hydra.plugins.config_source import ConfigLoadError
from omegaconf import DictConfig, OmegaConf

from dqn.common.errors import UserError
from dqn.config.mistakes import explained, unannounced
from dqn.config.syntax import quoted

_TAKE_A_FOLDER = ("--config-dir", "-cd", "--config-path", "-cp")
_EXTRAS = {
    "hydra/launcher/joblib": "joblib",
    "hydra/launcher/submitit_slurm": "slurm",
    "hydra/launcher/submitit_local": "slurm",
    "hydra/sweeper/optuna": "optuna",
}


@hydra.main(version_base="1.3", config_path="pkg://dqn.configs", config_name="config")
@unannounced()
def lone_run(config: DictConfig) -> None:
    # Here, so that --help and --cfg need not import torch.
    from dqn.api.launch import start
    from dqn.config.compose import settings_of

    own = HydraConfig.get()
    for group in ("hydra/launcher", "hydra/sweeper"):
        if (option := own.runtime.choices[group]) != "basic":
            raise UserError(f"{group}={option} is for sweeps. Add --multirun.")
    start(settings_of(config, own))


def main(argv: list[str]) -> None:
    sweeping = bool({"-m", "--multirun"} & set(argv))
    arguments = [quoted(argument, sweeping) for argument in argv]
    # Hydra wants its overrides in one stretch, but people put options between them.
    overrides = [
        argument
        for before, argument in zip(["", *arguments], arguments, strict=False)
        if "=" in argument and not argument.startswith("-") and before not in _TAKE_A_FOLDER
    ]
    sys.argv = ["dqn train", *overrides, *(a for a in arguments if a not in overrides)]
    _set_plugin_defaults()
    with explained(), _sweeps_supervised(sweeping):
        try:
            lone_run()
        except MissingConfigException as error:
            if extra := _EXTRAS.get(str(error.missing_cfg_file)):
                option = "=".join(str(error.missing_cfg_file).rsplit("/", 1))
                raise UserError(f'{option} needs: pip install "dqn[{extra}]"') from None
            raise


def _set_plugin_defaults() -> None:
    """Hydra does not let a file stand in for a plugin's config, and Optuna's would minimise."""
    Plugins.instance()  # The plugins store their configs as they are found.
    store = ConfigStore.instance()
    text = resources.files("dqn.configs").joinpath("hydra/plugins.yaml").read_text("utf-8")
    for path, changes in yaml.safe_load(text).items():
        group, _, name = f"hydra/{path}".rpartition("/")
        with contextlib.suppress(ConfigLoadError):  # not installed
            theirs = store.load(f"{group}/{name}.yaml")
            store.store(name, OmegaConf.merge(theirs.node, changes), group, None, theirs.provider)


@contextlib.contextmanager
def _sweeps_supervised(sweeping: bool) -> Iterator[None]:
    """Any sweep that Hydra starts within this block goes through a `Sweep`."""
    sweeps: list[Any] = []
    apply = ConfigLoaderImpl._apply_overrides_to_config

    def apply_overrides(overrides: list[Override], config: DictConfig) -> None:
        # Before a sweep, Hydra composes without the swept options, which a fixed key may need:
        # experiment=dqn,rainbow env.game=pong. Each job's own config is then checked in full.
        for override in overrides:
            try:
                apply([override], config)
            except ConfigCompositionException:
                if not sweeping or sweeps or override.is_hydra_override():
                    raise

    def instantiate_launcher(hydra_context: Any, task_function: Any, config: DictConfig) -> Any:
        from dqn.cli.sweep import Sweep

        sweeps.append(Sweep(hydra_context, config))
        return sweeps[0]

    # Hydra takes a launcher only from its own namespace, and has no hook around one.
    with (
        mock.patch.object(Plugins.instance(), "instantiate_launcher", instantiate_launcher),
        mock.patch.object(
            ConfigLoaderImpl, "_apply_overrides_to_config", staticmethod(apply_overrides)
        ),
    ):
        try:
            yield
        except ValueError:
            # Optuna finds no best trial if all of them failed, and the sweep knows why they did.
            if not (sweeps and sweeps[0].jobs and all(job.trouble for job in sweeps[0].jobs)):
                raise
    for sweep in sweeps:
        sweep.conclude()
