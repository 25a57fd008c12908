"""Settings from the keyword arguments of `dqn.train`, and of the calls that reopen a run."""

import contextlib
import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from dqn.common.dotted import dotted
from dqn.common.errors import UserError, suggestion
from dqn.config.building.parts import FUNCTIONS, build_env
from dqn.config.composing.arguments import LISTS, PARTS, Arguments
from dqn.config.composing.compose import compose, options_of
from dqn.config.composing.syntax import key_of
from dqn.config.settings import Settings
from dqn.data import DataSet
from dqn.envs import GymEnv
from dqn.envs.kinds import GYM, kind_asked_by, kind_of
from dqn.envs.vector_spec import GymVectorEnv
from dqn.runs.foreign import foreign_code, foreign_names, is_object, nodes_of

# What can hold an object, and so can be passed again.
AGAIN = (*PARTS, *LISTS, *FUNCTIONS, "eval")


@contextlib.contextmanager
def settings_for_its_env(
    keywords: Mapping[str, Any],
    overrides: Sequence[str] = (),
    config_dir: str | Path | None = None,
    kind: str | None = None,
) -> Iterator[Settings]:
    """As `settings_from`. Unless its `kind` is given, the env in `keywords` is recognised."""
    env = keywords.get("env")
    source = env.get("id") if isinstance(env, Mapping) else env
    settings = settings_from(keywords, overrides, config_dir, kind or kind_of(source))
    # An id or a function is taken for Gymnasium's until it is looked up, with its `env.kwargs`.
    in_doubt = kind is None and source is not None and settings.choices.get("env") == GYM
    if not (in_doubt and isinstance(spec := build_env(settings), GymEnv | GymVectorEnv)):
        yield settings
        return
    with spec.recognise() as kind:
        settings.sources.recognised[repr(settings.env)] = spec
        yield settings if kind == GYM else settings_from(keywords, overrides, config_dir, kind)


def settings_from(
    keywords: Mapping[str, Any],
    overrides: Sequence[str] = (),
    config_dir: str | Path | None = None,
    env_kind: str = GYM,
) -> Settings:
    """The settings of a new run. Each keyword is a top-level key of the config, or a group.

    `env_kind` is the option of the `env` group for an env that comes with no word of its kind.
    """
    if isinstance(overrides, str) or not all(isinstance(each, str) for each in overrides):
        raise UserError('overrides is a list of texts, such as ["replay.capacity=10000"].')
    folders = [] if config_dir is None else [Path(config_dir).expanduser()]
    groups = options_of(folders)
    options, others = {}, {}
    for key, value in keywords.items():
        if key not in (known := {*Settings.model_fields, *groups}):
            nested = f" Write overrides=['{key}=...'], or a dict." if "." in key else ""
            raise UserError(f"unknown key {key!r}.{nested or suggestion(key, known)}")
        is_option = isinstance(value, str) and value in groups.get(key, ())
        if key in ("env", "data") and not is_option:
            others[key] = value
        elif key in groups and (value is None or isinstance(value, str)):
            options[key] = "null" if value is None else value
        elif key in groups and key not in PARTS:
            raise UserError(f"{key} takes the name of an option: {', '.join(groups[key])}.")
        else:
            others[key] = value
    arguments = Arguments(others)
    typed = set(map(key_of, overrides))
    if "id" in arguments.values.get("env", {}) and "env" not in typed:
        keys = (key.removeprefix("env.") for key in {*typed, *dotted(arguments.values)})
        options["env"] = kind_asked_by(keys) or env_kind
    if "memory" in others and "memory" not in typed:
        options["memory"] = "gru"  # for the settings that any cell needs
    if twice := sorted(typed & {*options, *dotted(arguments.values)}):
        raise UserError(f"{twice[0]} is given twice: as an argument, and in overrides.")
    return compose(
        *(f"{group}={option}" for group, option in options.items()),
        *overrides,
        folders=folders,
        values=arguments.values,
        objects=arguments.objects,
    )


def with_objects(settings: Settings, keywords: Mapping[str, Any]) -> Settings:
    """A stored run's `settings`, with the objects that its folder could not name.

    The env and the callbacks may be others than before. Any other part must be the same.
    """
    keywords, changes = dict(keywords), {}
    if isinstance(env := keywords.get("env"), str) and env == settings.choices.get("env"):
        del keywords["env"]
    arguments, config = Arguments(keywords), settings.model_dump()
    for key, value in arguments.values.items():
        if key == "env":
            changes[key] = _with_env(settings, config[key], value)
        elif key == "eval":
            changes[key] = config[key] | value
            if "env" in value:
                changes[key]["env"] = _with_env(settings, config[key]["env"], value["env"])
        elif key == "data" and config[key]:  # A checkpoint tells whether it holds the same steps.
            changes[key] = DataSet.embed(config[key] | value)
        elif key == "callbacks":  # Ours, such as BBF's resets, belong to the agent.
            stored = config[key].items()
            ours = {name: x for name, x in stored if str(x.get("_target_")).startswith("dqn.")}
            changes[key] = ours | value
        elif not _within(value, config[key]) and value != settings.choices.get(key, ...):
            raise UserError(
                f"this run's {key} is {_shown(config[key])}, and {_shown(value)} would make it "
                "another agent. To start a new run from its weights, use init_from."
            )
    settings = settings.changed(**changes)
    # The stored names have passed the check, so any others are the caller's own.
    nodes = foreign_code(settings.model_dump())
    allowed = {name for place, node in nodes.items() for name in foreign_names(node, place)}
    sources = dataclasses.replace(
        settings.sources, allowed=frozenset(allowed), objects=arguments.objects
    )
    return Settings.of(settings.model_dump(), sources)


def missing_objects(settings: Settings) -> list[str]:
    """The labels in `settings` that no object stands behind."""
    config = settings.model_dump()
    labels: list[Any] = [settings.env.get("id"), settings.eval.env.get("id")]
    labels += [node["_target_"] for _, node in nodes_of(config)]
    return [label for label in labels if is_object(label) and label not in settings.sources.objects]


def _with_env(settings: Settings, stored: dict[str, Any], given: dict[str, Any]) -> dict[str, Any]:
    if "id" not in given or given["id"] == (before := (settings.env | stored).get("id")):
        return stored | given
    # Arguments that nobody has vouched for must not reach the caller's own code.
    has_arguments = settings.env.get("kwargs") or settings.eval.env.get("kwargs")
    if before is None or (has_arguments and before not in (settings.sources.allowed or ())):
        raise UserError("this run's folder names its env, so leave env out.")
    return stored | given


def _within(given: Any, stored: Any) -> bool:
    if isinstance(given, dict) and isinstance(stored, dict):
        return all(key in stored and _within(value, stored[key]) for key, value in given.items())
    return bool(given == stored)


def _shown(node: Any) -> str:
    return ascii([inner["_target_"] for _, inner in nodes_of(node)] or [node])[1:-1]
