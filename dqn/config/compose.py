"""From Hydra's command line to checked settings."""

import inspect
from pathlib import Path
from typing import Any

from hydra import compose as compose_config
from hydra import initialize_config_module
from omegaconf import DictConfig, OmegaConf, open_dict

from dqn.common.errors import UserError
from dqn.common.import_path import allow_imports_from
from dqn.config.budget import with_budget
from dqn.config.instantiate import call, factory, parameters_of
from dqn.config.mistakes import explained, refuse_hidden_files, refuse_unread_presets
from dqn.config.return_range import with_return_range
from dqn.config.settings import Settings
from dqn.config.sources import Sources
from dqn.config.syntax import key_of, quoted

GROUPS = (
    *("env", "learner", "torso", "head", "target", "target_sync", "replay", "exploration"),
    *("optimizer", "augmentation"),
)


def compose(*overrides: str) -> Settings:
    """The settings that `dqn train` would have with these overrides."""
    with explained(), initialize_config_module("dqn.configs", version_base="1.3"):
        arguments = [quoted(override, sweeping=False) for override in overrides]
        config = compose_config("config", arguments, return_hydra_config=True)
        with open_dict(config):
            hydra = config.pop("hydra")
        return settings_of(config, hydra)


def settings_of(config: DictConfig, hydra: Any) -> Settings:
    """`hydra` is Hydra's own part of the config, which tells what the user chose and typed."""
    allow_imports_from(Path.cwd())
    refuse_hidden_files(hydra)
    chosen = dict(hydra.runtime.choices)
    typed = set(map(key_of, hydra.overrides.task))
    plain: Any = OmegaConf.to_container(config, resolve=True, throw_on_missing=True)
    if isinstance(plain.get("experiment"), dict):
        raise UserError(
            f"the experiment {chosen.get('experiment')!r} would be ignored: its first line must be "
            "`# @package _global_`."
        )
    for key in typed:
        if key.partition(".")[0] in ("preset", "choices", "format_version"):
            raise UserError(f"{key} cannot be set. `dqn train --cfg job --resolve` shows the keys.")
    refuse_unread_presets(config)
    plain.pop("preset", None)
    _refuse_bare_parts(plain)
    choices = {group: str(chosen[group]) for group in GROUPS if chosen.get(group)}
    for group in GROUPS:
        if f"{group}._target_" in typed and isinstance(plain.get(group), dict):
            choices[group] = str(plain[group].get("_target_"))
            plain[group] = _without_foreign_arguments(group, plain[group], typed)
    plain |= {"experiment": chosen.get("experiment"), "choices": choices}
    if plain.get("gamma") is None and isinstance(plain.get("env"), dict):
        plain["gamma"] = getattr(call(factory(plain["env"], "env"), "env"), "gamma", None)
    settings = _without_unused_choices(Settings.of(with_budget(plain)), typed)
    _refuse_unasked_replay(settings, typed)
    return with_return_range(_self_contained(settings))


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


def _without_foreign_arguments(group: str, node: dict[str, Any], typed: set[str]) -> dict[str, Any]:
    """`torso._target_=Mine` must not get the arguments of the torso that it replaces."""
    target = Sources().target(node, (group,))
    own = inspect.signature(target).parameters
    # A subclass of a built-in part means the same by the same name.
    bases = getattr(target, "__mro__", ())
    related = {
        name
        for base in bases
        if base.__module__.startswith("dqn.") and "__init__" in vars(base)
        for name in inspect.signature(base).parameters
    }
    named = {key.split(".")[1] for key in typed if key.startswith(f"{group}.")}
    return {key: node[key] for key in node if key in named or (key in own and key in related)}


def _refuse_unasked_replay(settings: Settings, typed: set[str]) -> None:
    rule = settings.sources.target(settings.target, ("target",))
    replays = settings.choices.get("replay", "none") != "none"
    asked = {"replay", "replay._target_"} & typed or not {"target", "target._target_"} & typed
    if getattr(rule, "on_policy", False) and replays and not asked:
        raise UserError(
            f"target={settings.choices['target']} over replay evaluates a mix of past policies. "
            f"Add replay=none, or replay={settings.choices['replay']} if you mean it."
        )


def _without_unused_choices(settings: Settings, typed: set[str]) -> Settings:
    """Refuse to ignore a part that the user asked for, and list only those in use."""
    taken = {"env", "learner"}
    for key in ("learner", "network"):
        taken |= set(parameters_of(settings.sources.target(getattr(settings, key), (key,))))
    if "descent" in taken:
        taken |= {"optimizer", "lr", "lr_schedule", "max_grad_norm"}
    if "head" in taken:
        taken |= {"dueling", "stream_hidden"}
    if settings.dueling == "none":
        taken.add("dueling")
    if "bfloat16" in taken or settings.precision == "float32":
        taken.add("precision")
    optional = {*GROUPS, "lr", "lr_schedule", "max_grad_norm"}
    optional |= {"dueling", "stream_hidden", "precision"}
    for key in sorted(typed):
        if key.partition(".")[0] in optional - taken:
            raise UserError(f"learner={settings.choices.get('learner')} has no use for {key}.")
    return settings.changed(choices={g: o for g, o in settings.choices.items() if g in taken})


def _self_contained(settings: Settings) -> Settings:
    """So that the run opens from any folder, whatever becomes of the files that it began with."""
    if embed := getattr(settings.sources.target(settings.env, ("env",)), "embed", None):
        settings = settings.changed(env=embed(settings.env))
    if settings.init_from:
        settings = settings.changed(init_from=str(Path(settings.init_from).expanduser().resolve()))
    return settings
