"""From Hydra's command line, and values given in Python, to checked settings."""

import inspect
import re
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

from omegaconf import DictConfig, OmegaConf, open_dict

from dqn.common.dotted import dotted
from dqn.common.errors import UserError
from dqn.common.import_path import allow_imports_from
from dqn.common.shipped import SHIPPED
from dqn.config.building.instantiate import call, factory, parameters_of
from dqn.config.building.logged import refuse_what_data_rules_out
from dqn.config.building.parts import is_on_policy
from dqn.config.combinations import refuse_pairs
from dqn.config.composing.budget import with_budget
from dqn.config.composing.folders import IN_USE
from dqn.config.composing.loading import composed
from dqn.config.composing.mistakes import refuse_hidden_files
from dqn.config.composing.presets import refuse_unread_presets
from dqn.config.composing.syntax import key_of
from dqn.config.composing.tensor_budget import with_tensor_budget
from dqn.config.composing.unused import GROUPS, without_unused_choices
from dqn.config.settings import Settings
from dqn.config.sources import Sources
from dqn.data import DataSet
from dqn.envs import EnvSpec
from dqn.runs.foreign import shipped_nodes

_NOT_FOR_USERS = ("preset", "choices", "format_version", "if_factored", "to_survey")


def compose(
    *overrides: str,
    folders: Iterable[str | Path] = (),
    values: Mapping[str, Any] | None = None,
    objects: Mapping[str, Callable[..., Any]] | None = None,
) -> Settings:
    """The settings that `dqn train` would have with these overrides.

    Args:
        *overrides: As on the command line, such as `"env=acrobot"`.
        folders: The user's own config folders, as `--config-dir` names them.
        values: Plain data for top-level keys, set as if typed. A dict changes only its own keys.
        objects: What makes the object behind each label in `values`.
    """
    with composed(overrides, folders) as (config, hydra):
        with open_dict(config):
            _assign(config, values or {})
        return settings_of(config, hydra, dotted(values or {}), Sources(objects=objects or {}))


def options_of(folders: Iterable[Path] = ()) -> dict[str, list[str]]:
    """The options of each config group, the user's own in `folders` included."""
    options: dict[str, list[str]] = {}
    for folder in (SHIPPED, *folders):
        for file in sorted(folder.glob("*/*.yaml")):
            options.setdefault(file.parent.name, []).append(file.stem)
    return {group: names for group, names in options.items() if group != "hydra"}


def settings_of(
    config: DictConfig, hydra: Any, assigned: Iterable[str] = (), sources: Sources | None = None
) -> Settings:
    """`hydra` is Hydra's own part of the config, which tells what the user chose and typed."""
    allow_imports_from(Path.cwd())
    refuse_hidden_files(hydra)
    chosen, sources = dict(hydra.runtime.choices), sources or Sources()
    typed = {*map(key_of, hydra.overrides.task), *assigned}
    plain: Any = OmegaConf.to_container(config, resolve=True, throw_on_missing=True)
    if isinstance(plain.get("experiment"), dict):
        raise UserError(
            f"the experiment {chosen.get('experiment')!r} would be ignored: its first line must be "
            "`# @package _global_`."
        )
    for key in typed:
        if key.partition(".")[0] in _NOT_FOR_USERS:
            raise UserError(f"{key} cannot be set. `dqn train --cfg job --resolve` shows the keys.")
    refuse_unread_presets(config)
    preset = plain.pop("preset", None) or {}
    _refuse_bare_parts(plain)
    choices = {group: str(chosen[group]) for group in GROUPS if chosen.get(group)}
    choices |= {"offline": str(chosen["offline"])} if chosen.get("offline") else {}
    # Hydra lists an optional file as chosen whether or not it exists.
    if any((f / f"tuning/{chosen.get('tuning')}.yaml").is_file() for f in (SHIPPED, *IN_USE.get())):
        choices["tuning"] = str(chosen["tuning"])
    for key in (*GROUPS, "encoder", "network"):
        if f"{key}._target_" in typed and isinstance(plain.get(key), dict):
            choices |= {key: str(plain[key].get("_target_"))} if key in GROUPS else {}
            plain[key] = _without_replaced_arguments(key, plain[key], typed, sources)
    plain |= {"experiment": chosen.get("experiment"), "choices": choices}
    if plain.get("gamma") is None and isinstance(plain.get("env"), dict):
        plain["gamma"] = call(factory(plain["env"], "env", sources), "env").gamma
    settings = Settings.of(with_budget(with_tensor_budget(plain), preset), sources)
    refuse_what_data_rules_out(settings, typed)
    refuse_pairs(settings)
    settings = without_unused_choices(settings, typed, hydra)
    _refuse_unasked_replay(settings, typed)
    return _self_contained(settings)


def _assign(config: DictConfig, values: Mapping[Any, Any], nested: bool = False) -> None:
    """Set `values`, before interpolations are resolved."""
    for key, value in values.items():
        if isinstance(value, dict):
            # A part's own node stays, for `_without_replaced_arguments` to choose from.
            replaces = "_target_" in value and (nested or key == "lr_schedule")
            if replaces or not isinstance(config.get(key), DictConfig):
                config[key] = {}
            _assign(config[key], value, nested=True)
        else:
            config[key] = _literal(value)


def _literal(value: Any) -> Any:
    """`value`, in which OmegaConf will take no `${` for an interpolation."""
    if isinstance(value, str):
        return re.sub(r"(\\*)\$\{", r"\1\1\\${", value)
    if isinstance(value, dict):
        return {key: _literal(item) for key, item in value.items()}
    return [_literal(item) for item in value] if isinstance(value, list) else value


def _refuse_bare_parts(plain: dict[str, Any]) -> None:
    for group in GROUPS:
        if isinstance(node := plain.get(group), str) and not node.isidentifier():
            raise UserError(f"{group} reads as the text {node!r}. Type it with plain spaces.")
        if isinstance(node, str):
            raise UserError(
                f"in a file, choose {group}={node} by `- override /{group}: {node}` under defaults."
            )
        if isinstance(node, dict) and node and "_target_" not in node:
            hint = " Start its file with `# @package _global_` and `defaults: [gym]`."
            raise UserError(f"{group} has no _target_.{hint if group == 'env' else ''}")


def _without_replaced_arguments(
    group: str, node: dict[str, Any], typed: set[str], sources: Sources
) -> dict[str, Any]:
    """`torso._target_=Mine` must not get the arguments of the shipped torso that it replaces.

    Any other argument stays, so that a misspelt one is refused.
    """
    target = sources.target(node, (group,))
    shipped = {key for place, each in shipped_nodes() if place == (group,) for key in each}
    # A subclass of a built-in part means the same by the same name.
    related = {
        name
        for base in (target.__mro__ if inspect.isclass(target) else [target])
        if (inspect.isfunction(base) or (inspect.isclass(base) and "__init__" in vars(base)))
        and str(base.__module__).startswith("dqn.")
        for name in inspect.signature(base).parameters
    }
    kept = {key.split(".")[1] for key in typed if key.startswith(f"{group}.")}
    kept |= set(parameters_of(target)) & (related if group in GROUPS else shipped)
    return {key: node[key] for key in node if key in kept or key not in shipped}


def _refuse_unasked_replay(settings: Settings, typed: set[str]) -> None:
    replays = settings.choices.get("replay", "none") != "none"
    asked = {"replay", "replay._target_"} & typed or not {"target", "target._target_"} & typed
    if is_on_policy(settings) and replays and not asked:
        raise UserError(
            f"target={settings.choices['target']} over replay evaluates a mix of past policies. "
            f"Add replay=none, or replay={settings.choices['replay']} if you mean it."
        )


def _self_contained(settings: Settings) -> Settings:
    """So that the run opens from any folder, whatever becomes of the files that it began with."""
    changes: dict[str, Any] = {}
    for key, node in {"env": settings.env, "data": settings.data}.items():
        make = node and settings.sources.target(node, (key,))
        if node and inspect.isclass(make) and issubclass(make, EnvSpec | DataSet):
            changes[key] = make.embed(node)
    if settings.init_from:
        changes["init_from"] = str(Path(settings.init_from).expanduser().resolve())
    return settings.changed(**changes)
