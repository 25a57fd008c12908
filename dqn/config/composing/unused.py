"""Refuses a part or a setting that the learner would not use, wherever it was asked for."""

import functools
import json
from collections.abc import Iterator
from typing import Any

import yaml
from hydra.core.config_loader import ConfigLoader
from hydra.core.global_hydra import GlobalHydra
from hydra.types import RunMode
from omegaconf import OmegaConf

from dqn.common.errors import UserError
from dqn.common.shipped import SHIPPED
from dqn.config.building.instantiate import parameters_of
from dqn.config.building.parts import unused_keys
from dqn.config.composing.folders import IN_USE
from dqn.config.settings import Settings

GROUPS = (
    *("env", "learner", "torso", "head", "target", "target_sync", "replay", "exploration"),
    *("optimizer", "augmentation", "memory", "hindsight", "returns"),
)
# A learner or a network that has an argument of this name also uses these keys.
_CARRIED_BY = {
    "optimizer": ("lr", "lr_schedule", "action_lr", "max_grad_norm", "scale_values"),
    "replay": (
        *("batch_size", "steps_per_update", "warmup_steps", "n_step", "cut_returns"),
        *("compress_replay", "sequence_length", "burn_in", "hindsight", "dead_moves"),
    ),
    "head": ("dueling", "stream_hidden", "shared_hidden", "action_filter"),
    "bfloat16": ("precision",),
}
# With these values, a key asks for nothing that a learner could fail to do.
_OFF: dict[str, list[Any]] = {
    **{key: [None] for key in ("augmentation", "memory", "hindsight", "action_filter")},
    **{key: [False] for key in ("scale_inputs", "scale_values", "cut_returns", "dead_moves")},
    "replay": [{"_target_": "dqn.replay.Recent"}],
    "returns": [{"_target_": "dqn.returns.NStep"}],
    "compress_replay": [False, "auto"],
    "precision": ["float32", "auto"],
    "bound_targets": [False, "auto"],
    "action_lr": [1, "auto"],
    "dueling": ["none"],
    "stream_hidden": [0],
    "shared_hidden": [0],
    "max_grad_norm": [None],
    "losses": [{}],
}
# No default has these, so whatever brought one in asked for it.
_NEVER_BY_DEFAULT = ("augmentation", "memory", "hindsight", "action_filter", "losses")
_OF_A_MEMORY = ("sequence_length", "burn_in")


def without_unused_choices(settings: Settings, typed: set[str], hydra: Any) -> Settings:
    """`settings`, with only the parts in use among its choices.

    Args:
        settings: As composed.
        typed: The keys that were set on the command line or in Python.
        hydra: Hydra's own part of the config.
    """
    taken = {"env", "learner", "tuning", "offline"}
    for key in ("learner", "network"):
        taken |= set(parameters_of(settings.sources.target(getattr(settings, key), (key,))))
    taken |= {key for name, keys in _CARRIED_BY.items() if name in taken for key in keys}
    taken -= set(unused_keys(settings))
    optional = {*GROUPS, *_OFF, *(key for keys in _CARRIED_BY.values() for key in keys)}
    unused = {key for key in optional - taken if getattr(settings, key) not in _OFF.get(key, [])}
    usual = all(getattr(settings, k) == _shipped_defaults()[k] for k in _OF_A_MEMORY)
    # Reading the files again takes time, and the default learner takes everything.
    files = dict(_asked_in_files(hydra)) if unused or not usual else {}
    for key in _OF_A_MEMORY if settings.memory is None else ():
        # A file's memory may be turned off for a comparison.
        if key in typed or (key in files and "memory" not in files):
            raise UserError(f"{key} is for an agent with a memory. Add memory=gru.")
        unused.discard(key)
    for key in sorted({*typed, *files, *_NEVER_BY_DEFAULT}):
        if key.partition(".")[0] in unused:
            where = f", which {files[key]}.yaml sets" if key in files and key not in typed else ""
            raise UserError(
                f"learner={settings.choices.get('learner')} has no use for {key}{where}. "
                f"{_mend(key)}, or choose another learner."
            )
    return settings.changed(choices={g: o for g, o in settings.choices.items() if g in taken})


@functools.cache
def _shipped_defaults() -> Any:
    return yaml.safe_load((SHIPPED / "config.yaml").read_bytes())


def _mend(key: str) -> str:
    if key not in _OFF or key in ("losses", "returns"):
        return "Leave it out"
    off = "none" if key in GROUPS else json.dumps(_OFF[key][0]).strip('"')
    return f"Set {key}={off}"


def _asked_in_files(hydra: Any) -> Iterator[tuple[str, str]]:
    """Each top-level key or group that a config file asks for, with the name of that file.

    The files of dqn's own parts, envs and tunings only give defaults. A shipped experiment, or a
    primary config, spells out a whole agent, so it asks for what differs from `config.yaml`.
    """
    choices, primary = hydra.runtime.choices, hydra.job.config_name
    searched = IN_USE.get() or hydra.searchpath or primary != "config"
    if not (searched or choices.get("experiment") or choices.get("without")):
        return
    loader = GlobalHydra.instance().config_loader()
    typed: Any = OmegaConf.to_container(hydra.overrides.task, resolve=False)
    defaults = _read(loader, "config")[0]
    for entry in loader.compute_defaults_list(primary, typed, RunMode.RUN).defaults:
        name, package = entry.config_path, entry.package
        if package.startswith("hydra") or name == "config":
            continue
        keys, shipped = _read(loader, name)
        if shipped and not name.startswith(("experiment/", "without/")):
            continue
        if package:
            yield package.partition(".")[0], name
            continue
        for key, value in keys.items():
            if not ((shipped or entry.primary) and value == defaults.get(key)):
                yield key, name


def _read(loader: ConfigLoader, name: str) -> tuple[dict[str, Any], bool]:
    """A file's keys and the options that it chooses; and whether it is one of dqn's own."""
    source = next(each for each in loader.get_sources() if each.is_config(name))
    keys: Any = OmegaConf.to_container(source.load_config(name).config, resolve=False)
    chosen = {
        group.split()[-1].lstrip("/"): option
        for entry in keys.pop("defaults", [])
        if isinstance(entry, dict)
        for group, option in entry.items()
    }
    return chosen | keys, source.provider == "main"
