"""Makes the parts that settings name. Every builder goes through here."""

import functools
from typing import Any

from torch import nn

from dqn.common.errors import UserError
from dqn.config.building.instantiate import call, factory
from dqn.config.building.scheduling import call_with_schedules
from dqn.config.settings import Settings
from dqn.config.sources import Copies
from dqn.envs import EnvSpec
from dqn.envs.none import NoEnv
from dqn.runs.foreign import evaluation_env, is_object
from dqn.training.evaluation import Rule

# These parts are any callable, so a function can be the part itself rather than what makes it.
FUNCTIONS = ("lr_schedule", "augmentation")
# The learner runs these parts, so it can let their numbers follow schedules.
_TAKE_SCHEDULES = (
    *("torso", "head", "exploration", "target", "target_sync", "replay", "returns", "losses"),
    *("augmentation", "hindsight", "action_filter"),
)


def part_factory(settings: Settings, key: str) -> "functools.partial[Any]":
    """What makes the part at `key`, such as `torso` or `losses.NAME`."""
    group, _, name = key.partition(".")
    node = getattr(settings, group)
    return factory(node[name] if name else node, key, settings.sources)


def part(settings: Settings, key: str, **offered: Any) -> Any:
    """A new part. It gets those of the `offered` arguments that it has a name for."""
    make = part_factory(settings, key)
    if key in FUNCTIONS and getattr(settings, key).get("_partial_"):
        return make
    if key.partition(".")[0] in _TAKE_SCHEDULES:
        return call_with_schedules(make, key, **offered)
    return call(make, key, **offered)


def of_kind(made: Any, key: str, base: type) -> Any:
    """`made`, the part at `key`, once it is known to be a `base`."""
    if not isinstance(made, base):
        name = "torch.nn.Module" if base is nn.Module else f"dqn's {base.__name__}"
        raise UserError(f"{key} must be a subclass of {name}, and {type(made).__name__} is not.")
    return made


def unbuilt(settings: Settings, key: str) -> Any:
    """What declares the traits of the part at `key`: its class, or the object that was passed."""
    make = settings.sources.target(getattr(settings, key), (key,))
    return make.original if isinstance(make, Copies) else make


def is_on_policy(settings: Settings) -> bool:
    """A function that makes the target rule declares nothing."""
    return getattr(unbuilt(settings, "target"), "on_policy", False)


def unused_keys(settings: Settings) -> tuple[str, ...]:
    """The settings for which the learner has declared that it has no use."""
    return getattr(unbuilt(settings, "learner"), "unused_keys", ())


def has_env(settings: Settings) -> bool:
    return settings.sources.target(settings.env, ("env",)) is not NoEnv


def build_env(settings: Settings) -> EnvSpec:
    made = settings.sources.recognised.pop(repr(settings.env), None) or part(settings, "env")
    spec: EnvSpec = of_kind(made, "env", EnvSpec)
    spec.may_step, spec.device = settings.extra_steps, settings.device
    spec.planned_steps = settings.total_steps * settings.seeds
    return spec


def build_eval_env(settings: Settings) -> EnvSpec | None:
    """The env with the changes of `eval.env`, if there are any."""
    if not settings.eval.env:
        return None
    try:
        spec = build_env(settings.changed(env=evaluation_env(settings.env, settings.eval.env)))
    except UserError as error:
        raise UserError(f"with the changes of eval.env: {error}") from None
    spec.may_have_more_rows = True
    return spec


def build_baseline(settings: Settings) -> Rule | None:
    """The user's own rule of `eval.baseline`, if there is one."""
    if (node := settings.eval.baseline) is None:
        return None
    make = factory(node, "eval.baseline", settings.sources)
    return Rule(make if node.get("_partial_") else call(make, "eval.baseline"), "eval.baseline")


def build_callbacks(settings: Settings) -> dict[str, Any]:
    """The user's callbacks by name, but for objects that a resume was not given again."""
    return {
        name: part(settings, f"callbacks.{name}")
        for name, node in settings.callbacks.items()
        if not is_object(target := node.get("_target_")) or target in settings.sources.objects
    }
