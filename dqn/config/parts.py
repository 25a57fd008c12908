"""Makes the parts that settings name. Every builder goes through here."""

import functools
from typing import Any

from dqn.config.instantiate import call, factory
from dqn.config.settings import Settings
from dqn.envs import EnvSpec


def part_factory(settings: Settings, key: str) -> "functools.partial[Any]":
    """What makes the part at `key`, such as `torso` or `losses.NAME`."""
    group, _, name = key.partition(".")
    node = getattr(settings, group)
    return factory(node[name] if name else node, key)


def part(settings: Settings, key: str, **offered: Any) -> Any:
    """A new part. It gets those of the `offered` arguments that it has a name for."""
    return call(part_factory(settings, key), key, **offered)


def build_env(settings: Settings) -> EnvSpec:
    return part(settings, "env")


def build_eval_env(settings: Settings) -> EnvSpec | None:
    """The env with the changes of `eval.env`, if there are any."""
    if not settings.eval.env:
        return None
    return build_env(settings.changed(env=settings.env | settings.eval.env))


def build_callbacks(settings: Settings) -> dict[str, Any]:
    """The user's callbacks, by name."""
    return {name: part(settings, f"callbacks.{name}") for name in settings.callbacks}
