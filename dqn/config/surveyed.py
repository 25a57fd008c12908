"""Surveys a run's env, and settles the keys that were left to that."""

import math
from collections.abc import Iterable
from typing import Any

from dqn.common.dotted import dotted, with_dotted
from dqn.common.ranks import Place
from dqn.config.settings import Settings
from dqn.config.survey_rules import RULES, Case
from dqn.envs import EnvSpec, Spaces
from dqn.envs.backend import Findings

_SHARE, _LEAST_STEPS, _MOST_STEPS = 0.05, 100, 12_000  # The share is of the run's steps.
_CAPACITY, _LONGEST_REPLAY = "replay.capacity", 500_000
_NUMBERS_FOR_A_LONG_REPLAY = 1000  # in an observation. With more, it would take gigabytes.


def surveyed(settings: Settings, spec: EnvSpec) -> Settings:
    """`settings` with nothing left `to_survey` but the size of the replay.

    `spec` gets a note for each change, and takes the limit that was found. So call this before it
    makes the run's envs.
    """
    steps = min(_MOST_STEPS, int(_SHARE * settings.total_steps))
    is_due = steps >= _LEAST_STEPS and _may_survey(settings, spec)
    found = spec.survey(steps) if is_due else Findings()
    spec.trial_steps += found.steps
    changes: dict[str, Any] = {}
    for key, advise in RULES.items():
        if key in settings.to_survey and (advice := advise(Case(found, settings, spec, changes))):
            changes[key], note = advice
            spec.notes.extend([note] if note else [])
    spec.surveyed, spec.found = changes, found
    spec.hidden_limit = changes.get("env.hidden_limit", spec.hidden_limit)
    return _settled(settings, changes, left={_CAPACITY}.intersection(settings.to_survey))


def with_its_replay(settings: Settings, spec: EnvSpec, spaces: Spaces) -> Settings:
    """The `surveyed` settings, with a long replay where it helps.

    With factored actions, an agent that forgets its early falls keeps falling. A task that goes on
    has no falls to remember, but one that trades needs many prices to tell a pattern from luck.
    """
    numbers = sum(math.prod(field.shape) for field in spaces.fields)
    needs_old_steps = spec.found.trades or not spec.found.goes_on
    helps = spec.is_factored and needs_old_steps and numbers <= _NUMBERS_FOR_A_LONG_REPLAY
    if settings.data or not (helps and _CAPACITY in settings.to_survey):
        return _settled(settings, {})
    share = math.ceil(min(settings.total_steps, _LONGEST_REPLAY) / Place.here().size)
    changes: dict[str, Any] = {_CAPACITY: max(share, settings.replay["capacity"])}
    spec.surveyed = {**spec.surveyed, **changes}
    return _settled(settings, changes)


def as_surveyed_for(stored: Settings, settings: Settings) -> Settings:
    """`settings` with what the start of a `stored` run found, which a new survey might not."""
    found = dotted(stored.model_dump())
    if stored.to_survey:
        return settings
    return _settled(settings, {key: found[key] for key in settings.to_survey if key in found})


def _settled(settings: Settings, changes: dict[str, Any], left: Iterable[str] = ()) -> Settings:
    config = with_dotted(settings.model_dump(), changes)
    open_still = {key: value for key, value in settings.if_factored.items() if key not in changes}
    return Settings.of(
        config | {"to_survey": list(left), "if_factored": open_still}, settings.sources
    )


def _may_survey(settings: Settings, spec: EnvSpec) -> bool:
    # The other keys alone are not worth the steps.
    is_open = {"gamma", "dead_moves", "env.hidden_limit"}.intersection(settings.to_survey)
    # A memory knows more than the survey sees, and a log was not made by random play.
    if not (is_open and settings.extra_steps) or settings.memory or settings.data:
        return False
    return Place.here().size == 1 or spec.repeats  # All ranks must find the same.
