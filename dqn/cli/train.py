"""`dqn train`: compose a config with Hydra, and train it, or sweep over many."""

import argparse
import contextlib
import gc
import os
import sys
from collections.abc import Iterator

import hydra
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf

from dqn.common.errors import UserError
from dqn.common.ranks import Place
from dqn.common.shipped import SHIPPED
from dqn.config.composing.loading import VERSION_BASE, composed, config_loader, own_hydra
from dqn.config.composing.mistakes import explained, refuse_misused_groups
from dqn.config.composing.syntax import quoted
from dqn.sweeps.outline import outline, plugin_defaults

_MOST_EMULATORS_AHEAD = 1024  # More may be a slip, which the checks should see first.


def main(argv: list[str]) -> None:
    options = _parser().parse_intermixed_args(argv)
    overrides = [quoted(override, options.multirun) for override in options.overrides]
    refuse_misused_groups(overrides)
    if options.resolve and not (options.cfg or options.help):
        raise UserError("--resolve goes with --cfg job.")
    with plugin_defaults():
        questions = _questions(options)
        helps = options.help or options.hydra_help
        if options.resolve and options.cfg in ("job", "all") and not helps:
            _show_resolved(overrides, options)
        elif questions:
            _ask_hydra([*overrides, *questions], options)
        elif _is_sweep(overrides, options) or not _lone_run(overrides, options):
            from dqn.sweeps.sweep import run_sweep

            if Place.here().size > 1:
                raise UserError(
                    "a sweep starts its own jobs, so leave torchrun out. To give each job several "
                    "ranks, use hydra/launcher=submitit_slurm or submitit_local, with "
                    "hydra.launcher.tasks_per_node=N."
                )
            with config_loader(options.config_dir) as loader:
                run_sweep(loader, outline(loader, options.config_name, overrides))


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="dqn train", add_help=False, allow_abbrev=False)
    parser.add_argument("overrides", nargs="*", metavar="KEY=VALUE")
    parser.add_argument("--multirun", "-m", action="store_true")
    parser.add_argument("--config-dir", "-cd", action="append", default=[], metavar="DIR")
    parser.add_argument("--config-name", "-cn", default="config", metavar="NAME")
    parser.add_argument("--cfg", "-c", choices=["job", "hydra", "all"])
    parser.add_argument("--resolve", action="store_true")
    parser.add_argument("--package", "-p")
    parser.add_argument("--info", "-i", nargs="?", const="all")
    parser.add_argument("--help", "-h", action="store_true")
    parser.add_argument("--hydra-help", action="store_true")
    return parser


def _questions(options: argparse.Namespace) -> list[str]:
    """The options that make Hydra print something, and not train."""
    if not (options.help or options.hydra_help or options.cfg or options.info):
        return []
    if options.cfg and options.info:
        raise UserError("give --cfg or --info, not both.")
    names = ("help", "hydra_help", "resolve", "cfg", "info", "package")
    given = {f"--{name.replace('_', '-')}": getattr(options, name) for name in names}
    return [flag if value is True else f"{flag}={value}" for flag, value in given.items() if value]


def _is_sweep(overrides: list[str], options: argparse.Namespace) -> bool:
    """Without --multirun, a config such as a game list may ask for a sweep."""
    if options.multirun:
        return True
    with explained():
        parsed = OverridesParser.create().parse_overrides(overrides)
    if not any(override.is_sweep_override() for override in parsed):
        return False
    with config_loader(options.config_dir) as loader:
        return outline(loader, options.config_name, overrides).hydra.mode == RunMode.MULTIRUN


def _lone_run(overrides: list[str], options: argparse.Namespace) -> bool:
    """Train, unless the config asks for a sweep. Returns whether it trained."""
    with composed(overrides, options.config_dir, options.config_name) as (config, own):
        if own.mode == RunMode.MULTIRUN:
            return False
        for group in ("hydra/launcher", "hydra/sweeper"):
            if (option := own.runtime.choices[group]) != "basic":
                raise UserError(f"{group}={option} is for sweeps. Add --multirun.")
        _start_emulators(config)
        with _importing_torch():  # here, so that --help and --cfg need not
            from dqn.api.running.launch import start
            from dqn.config.composing.compose import settings_of

        settings = settings_of(config, own)
    start(settings)
    return True


def _start_emulators(config: DictConfig) -> None:
    """They need no torch, so other processes can make them while it loads."""
    with contextlib.suppress(Exception):  # Any mistake is explained once the config is checked.
        if config.env._target_ != "dqn.envs.AtariEnv" or Place.here().size > 1:
            return
        from dqn.envs import AtariEnv

        spec = AtariEnv(**{key: config.env[key] for key in config.env if key != "_target_"})
        spec.planned_steps = config.total_steps * config.seeds
        if 0 < (count := config.num_envs * config.seeds) <= _MOST_EMULATORS_AHEAD:
            spec.make_ahead(count)


@contextlib.contextmanager
def _importing_torch() -> Iterator[None]:
    """Its objects are many and live for ever, so the collector need never look at them."""
    is_new = "torch" not in sys.modules
    gc.disable()
    try:
        yield
    finally:
        if is_new:
            gc.freeze()
        gc.enable()


def _show_resolved(overrides: list[str], options: argparse.Namespace) -> None:
    """Hydra resolves in place, where OmegaConf 2.3 cannot store a list from `oc.select`."""
    key = "" if options.package == "_global_" else options.package or ""
    with composed(overrides, options.config_dir, options.config_name) as (config, own):
        if options.cfg == "all":
            config = OmegaConf.create({"hydra": own, **dict(config.items_ex(resolve=False))})
        if (shown := OmegaConf.select(config, key)) is None:
            raise UserError(f"--package {key} names nothing in this config.")
        if OmegaConf.is_config(shown):
            header = f"# @package {key}\n" if key else ""
            shown = header + OmegaConf.to_yaml(shown, resolve=True)
    print(str(shown).rstrip("\n"))


def _ask_hydra(arguments: list[str], options: argparse.Namespace) -> None:
    with own_hydra(options.config_dir), _as_hydras_command_line(arguments):
        hydra.main(str(SHIPPED), options.config_name, VERSION_BASE)(lambda config: None)()


@contextlib.contextmanager
def _as_hydras_command_line(arguments: list[str]) -> Iterator[None]:
    """`hydra.main` takes its arguments from `sys.argv` alone, and raises only if told so."""
    argv, sys.argv = sys.argv, ["dqn train", *arguments]
    full_error, os.environ["HYDRA_FULL_ERROR"] = os.environ.get("HYDRA_FULL_ERROR"), "1"
    try:
        yield
    finally:
        sys.argv = argv
        if full_error is None:
            del os.environ["HYDRA_FULL_ERROR"]
        else:
            os.environ["HYDRA_FULL_ERROR"] = full_error
