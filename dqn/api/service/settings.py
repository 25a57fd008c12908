"""The settings of an agent: new ones from its arguments, or those that its folder holds."""

import contextlib
import dataclasses
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import gymnasium

from dqn.api.running.assembly import source_of
from dqn.api.stored import open_settings
from dqn.common.errors import UserError
from dqn.config.combinations import is_service
from dqn.config.composing.keywords import missing_objects, settings_from
from dqn.config.composing.syntax import key_of
from dqn.config.settings import Settings
from dqn.envs.actions import Actions
from dqn.runs import CHANGEABLE
from dqn.runs.folder import RunFolder
from dqn.runs.foreign import nodes_of
from dqn.runs.trust import require_own_files

_CHANGEABLE = (*CHANGEABLE, "exploration", "callbacks", "data")
MAY_DIFFER = (*_CHANGEABLE, "run_dir", "init_from", "choices", "format_version")
_ABOUT_ENVS = ("num_envs", "eval", "stop_at_return", "log_info", "play_back", "extra_steps")


def settings_for(
    folder: RunFolder,
    keywords: Mapping[str, Any],
    overrides: Sequence[str],
    config_dir: str | Path | None,
    trust: bool,
    action_space: gymnasium.Space[Any],
) -> Settings:
    """The arguments are those of `dqn.Agent`. A program gives the same ones at every start."""
    # A lone text is refused below.
    words = [] if isinstance(overrides, str) else [key_of(str(each)) for each in overrides]
    given = {*keywords, *(word.partition(".")[0] for word in words)}
    if about_envs := sorted(given.intersection(_ABOUT_ENVS)):
        raise UserError(f"{about_envs[0]} is about playing an env, and dqn.Agent plays none.")
    if "env" in words or not isinstance(env := keywords.get("env", {}), Mapping) or "id" in env:
        raise UserError("dqn.Agent takes no env, since your program plays it. Use dqn.train.")
    if "data" in keywords and "experiment" not in given:
        raise UserError(
            "to start from a log, pass init_from=dqn.train(experiment='offline', data=LOG). If the "
            "log shows play that is worth imitating, add experiment='demonstrations' here instead."
        )
    own = {**keywords, "num_envs": 1, "run_dir": str(folder.path)}
    chosen = overrides if isinstance(overrides, str) else ["env=service", *overrides]
    is_factored = bool(Actions.of(action_space).index_shape)
    asked = settings_from(own, chosen, config_dir).suited(is_factored)
    if folder.config.exists():
        return _stored(folder, asked, given, trust)
    return _as_wide_as_its_source(asked) if asked.init_from and "torso" not in given else asked


def _as_wide_as_its_source(settings: Settings) -> Settings:
    """A service's default network is smaller than that of the runs that it may start from."""
    with contextlib.suppress(UserError):  # Reading the weights tells what is wrong.
        source, _ = RunFolder.of_policy(source_of(settings, 0))
        torso = Settings.of(source.load_config()).torso
        is_alike = torso.get("_target_") == settings.torso["_target_"] and "hidden" in torso
        if is_alike and not any(nodes_of(torso["hidden"])):  # No code may come with the weights.
            return settings.changed(torso=settings.torso | {"hidden": torso["hidden"]})
    return settings


def _stored(folder: RunFolder, asked: Settings, given: set[str], trust: bool) -> Settings:
    stored = open_settings(folder, trust)
    if not is_service(stored):
        raise UserError(
            f"{folder.path} holds a run of dqn.train. To serve it, choose another run_dir, and "
            f"pass init_from={str(folder.path)!r}."
        )
    if not trust:
        require_own_files(stored.model_dump(), folder.path, ["data.source"] * ("data" in given))
    then, now = stored.model_dump(), asked.model_dump()
    changes = {key: now[key] for key in given & set(now) - {"init_from"} if now[key] != then[key]}
    for key in sorted(changes.keys() - _CHANGEABLE):
        raise UserError(
            f"{folder.path} has {key}={then[key]}, and {now[key]} would make it another agent. "
            f"Put that back, or choose another run_dir and pass init_from={str(folder.path)!r}."
        )
    # The stored names have passed the check, so any others are the caller's own.
    sources = dataclasses.replace(asked.sources, run=folder.path)
    settings = Settings.of(then | changes, sources)
    if missing := missing_objects(settings):
        raise UserError(f"{folder.path} cannot name {missing[0]!a}. Pass it to dqn.Agent again.")
    return settings
