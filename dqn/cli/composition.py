"""From Hydra's command line to checked settings, with one clear message for each mistake."""

import contextlib
import inspect
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml
from hydra import compose as compose_config
from hydra import initialize_config_module
from hydra.errors import HydraException, MissingConfigException
from hydra.plugins.config_source import ConfigSource
from omegaconf import DictConfig, OmegaConf, open_dict
from omegaconf.errors import OmegaConfBaseException

from dqn.config.instantiate import resolve
from dqn.config.settings import EvalSettings, Settings
from dqn.errors import UserError, suggestion
from dqn.runs.trust import allow_imports_from

GROUPS = (
    *("env", "learner", "torso", "head", "target", "target_sync", "replay", "exploration"),
    *("optimizer", "augmentation"),
)
_PATH_OVERRIDE = re.compile(
    r"(\+{0,2}(?:run_dir|init_from|env\.file|hydra\.sweep\.dir))=(.+)", re.S
)
_READ_HEADER = ConfigSource._get_header_dict


def _read_header(text: str) -> dict[str, str | None]:
    # Hydra skips a `# @package` line that follows a byte order mark or a plain comment.
    lines = text.removeprefix("\ufeff").splitlines()
    return _READ_HEADER("\n".join(x for x in lines if not re.match(r"\s*#(?!\s*@)", x)))


ConfigSource._get_header_dict = staticmethod(_read_header)  # type: ignore[method-assign,assignment]


def quoted(argument: str, sweeping: bool) -> str:
    """Quote a path, in which Hydra's grammar would trip over `=`, commas and the like."""
    match = _PATH_OVERRIDE.fullmatch(argument)
    if not match or match[2] == "null" or match[2][0] in "'\"" or "${" in match[2]:
        return argument
    if sweeping and "," in match[2] and match[1].endswith(("init_from", "file")):
        return argument
    escaped = re.sub(r"(\\*)('|$)", lambda m: m[1] * 2 + ("\\'" if m[2] else ""), match[2])
    return f"{match[1]}='{escaped}'"


@contextlib.contextmanager
def explained() -> Iterator[None]:
    """Let errors out of Hydra, and turn those about the config into a `UserError`."""
    os.environ["HYDRA_FULL_ERROR"] = "1"
    try:
        yield
    except (HydraException, OmegaConfBaseException) as error:
        raise UserError(_explanation(error)) from None
    except yaml.YAMLError as error:
        raise UserError(f"a config file is not valid YAML: {error}") from None
    except UnicodeDecodeError as error:
        if error.__traceback__ and any("hydra" in f.filename for f in inspect.trace()[-4:]):
            raise UserError("a config file is not UTF-8 text. Save it as UTF-8.") from None
        raise


def _explanation(error: Exception) -> str:
    text = str(error).split("Config search path:")[0].strip()
    if isinstance(error, MissingConfigException) and error.options:
        group, _, option = str(error.missing_cfg_file).rpartition("/")
        hint = suggestion(option, error.options)
        return f"unknown {group} {option!r}.{hint} The options are {', '.join(error.options)}."
    if match := re.match(r"Could not override '([^']+)'\.\nTo append to your config", text):
        key = match[1]
        # The cause is OmegaConf's error, which knows the node that lacks the key.
        node = getattr(error.__cause__, "parent_node", None)
        prefix = key.rpartition(".")[0]
        known = [f"{prefix}.{name}".lstrip(".") for name in node or ()]
        known += [*Settings.model_fields, *(f"eval.{name}" for name in EvalSettings.model_fields)]
        if key == "optimizer.lr":
            return "the learning rate is the key lr, not optimizer.lr."
        hint = f" If the part has such an argument, write +{key}=..." if prefix else ""
        return f"unknown key {key!r}.{suggestion(key, set(known) - {key}) or hint}"
    return f"{text}: {error.__cause__}".splitlines()[0] if "Error merging" in text else text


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
    chosen = dict(hydra.runtime.choices)
    typed = {override.lstrip("+~").partition("=")[0] for override in hydra.overrides.task}
    plain: Any = OmegaConf.to_container(config, resolve=True, throw_on_missing=True)
    if isinstance(plain.get("experiment"), dict):
        raise UserError(
            f"the experiment {chosen.get('experiment')!r} would be ignored: its first line must be "
            "`# @package _global_`."
        )
    for key in typed:
        if key.partition(".")[0] in ("preset", "choices", "format_version"):
            raise UserError(f"{key} cannot be set. `dqn train --cfg job --resolve` shows the keys.")
    plain.pop("preset", None)
    choices = {group: str(chosen[group]) for group in GROUPS if chosen.get(group)}
    for group in GROUPS:
        if f"{group}._target_" in typed and isinstance(plain.get(group), dict):
            choices[group] = str(plain[group].get("_target_"))
            plain[group] = _without_foreign_arguments(group, plain[group], typed)
    plain |= {"experiment": chosen.get("experiment"), "choices": choices}
    settings = Settings.of(plain)
    _refuse_unasked_replay(settings, typed)
    return _self_contained(_without_unused_choices(settings, typed))


def _without_foreign_arguments(group: str, node: dict[str, Any], typed: set[str]) -> dict[str, Any]:
    """`torso._target_=Mine` must not get the arguments of the torso that it replaces."""
    target = resolve(node["_target_"], f"{group}._target_")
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
    rule = resolve(settings.target.get("_target_"), "target._target_")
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
        taken |= set(
            inspect.signature(resolve(getattr(settings, key).get("_target_"), key)).parameters
        )
    if "descent" in taken:
        taken |= {"optimizer", "lr", "lr_schedule", "max_grad_norm"}
    if "head" in taken:
        taken |= {"dueling", "stream_hidden"}
    optional = {*GROUPS, "lr", "lr_schedule", "max_grad_norm", "dueling", "stream_hidden"}
    for key in sorted(typed):
        if key.partition(".")[0] in optional - taken:
            raise UserError(f"learner={settings.choices.get('learner')} has no use for {key}.")
    return settings.changed(choices={g: o for g, o in settings.choices.items() if g in taken})


def _self_contained(settings: Settings) -> Settings:
    """So that the run opens from any folder, whatever becomes of the files that it began with."""
    if embed := getattr(resolve(settings.env.get("_target_"), "env._target_"), "embed", None):
        settings = settings.changed(env=embed(settings.env))
    if settings.init_from:
        settings = settings.changed(init_from=str(Path(settings.init_from).expanduser().resolve()))
    return settings
