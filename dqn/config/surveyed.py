"""The settings that follow from a survey of the env: its horizon, limit, dead moves and replay."""

import math
from collections.abc import Iterable
from typing import Any

from dqn.common.dotted import dotted, with_dotted
from dqn.common.ranks import Place
from dqn.config.settings import Settings
from dqn.envs import EnvSpec, Spaces
from dqn.envs.backend import Findings

_SHARE, _LEAST_STEPS, _MOST_STEPS = 0.05, 100, 12_000  # The share is of the run's steps.
_HORIZON_IN_EPISODES = 4  # The last reward of an episode then counts for e^(−1/4) = 78%.
_SHORTEST_HORIZON = 10
_GAMMA_OF_TRADE = 0.997  # At 0.99, what is held for ten steps has to gain a tenth of its price.
_HORIZON_PER_RETURN_STEP, _LONGEST_RETURN = 150, 10
# Where places look alike, short returns let a loop borrow the value of the way to the reward.
# Where rewards are frequent, long ones only add noise.
_RETURN_TO_A_RARE_REWARD = 16
# A rare reward may need several dimensions to explore at once, and must count for many steps.
_TO_A_RARE_AGREEMENT = {"exploration.epsilon.end": 0.2, "n_step": _LONGEST_RETURN}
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
    notes, left = spec.notes, set[str](settings.to_survey)
    is_rare = found.pays_seldom and spec.is_factored and not (found.unrelated or settings.hindsight)
    horizon = _horizon(found, settings.final_gamma, is_rare)
    if "gamma" in left and horizon:
        changes["gamma"], reason = horizon
        notes.append(f"{reason}, so gamma={changes['gamma']:g}.")
    if "env.hidden_limit" in left and found.hidden_limit and not found.unrelated:
        changes["env.hidden_limit"] = spec.hidden_limit = found.hidden_limit
        notes.append(
            f"Episodes terminate at step {found.hidden_limit:,}, which no observation foretells, "
            "so that counts as a time limit. env.hidden_limit=null turns this off."
        )
    is_plain = settings.env.get("frame_stack") == 1 and not settings.hindsight
    if "dead_moves" in left and found.has_dead_moves and is_plain:
        changes["dead_moves"] = True
        notes.append(
            "Some moves change nothing, so each is valued by its own reward alone. "
            "dead_moves=false turns this off."
        )
    if "n_step" in left and changes.keys() & {"gamma", "dead_moves"}:
        # A longer return would add the luck of more prices.
        least = 1 if found.trades and "gamma" in changes else settings.longest_n_step
        if "dead_moves" in changes:
            least = 1 if found.pays_often else _RETURN_TO_A_RARE_REWARD
        changes["n_step"] = _n_step(changes["gamma"], least) if "gamma" in changes else least
    rare = {key: _TO_A_RARE_AGREEMENT[key] for key in sorted(left & _TO_A_RARE_AGREEMENT.keys())}
    if is_rare and rare:
        changes |= rare
        listed = " and ".join(f"{key}={x}" for key, x in rare.items())
        notes.append(f"Random play seldom meets a reward, so {listed}.")
    spec.surveyed, spec.goes_on = changes, found.goes_on
    return _settled(settings, changes, left=left & {_CAPACITY})


def with_its_replay(settings: Settings, spec: EnvSpec, spaces: Spaces) -> Settings:
    """The `surveyed` settings, with a long replay where it helps.

    With factored actions, an agent that forgets its early falls keeps falling. A task that goes on
    has no falls to remember.
    """
    numbers = sum(math.prod(field.shape) for field in spaces.fields)
    helps = spec.is_factored and not spec.goes_on and numbers <= _NUMBERS_FOR_A_LONG_REPLAY
    if not (helps and _CAPACITY in settings.to_survey):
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


def _horizon(found: Findings, usual: float, is_rare: bool) -> tuple[float, str] | None:
    """A γ that suits the task better than the `usual` one, and the reason."""
    if found.unrelated:
        return 0.0, "An action changes nothing but its own reward"
    if found.trades:
        return _GAMMA_OF_TRADE, "Costs come back as later gains, on which discounting is interest"
    # With no other reward on the way, only the discount makes a detour worse than the straight way.
    if is_rare and (length := found.length or found.limit):
        gamma = _gamma(max(length / 2, _SHORTEST_HORIZON))
        return gamma, f"Episodes of random play last {length:,.0f} steps, nearly all with no reward"
    # Where the play decides the length, looking beyond one episode only adds noise.
    episodes = _HORIZON_IN_EPISODES if found.has_fixed_length else 1
    if found.length and (gamma := _gamma(episodes * found.length)) > usual:
        return gamma, f"Episodes of random play end after about {found.length:,.0f} steps"
    if found.limit and (gamma := _gamma(max(found.limit, _SHORTEST_HORIZON))) < usual:
        return gamma, f"Episodes are cut after {found.limit:,} steps"
    return None


def _gamma(horizon: float) -> float:
    """1 − 1 / `horizon`, rounded so that chance in the survey seldom shows in it."""
    return round(1 - float(f"{1 / horizon:.0e}"), 10)


def _n_step(gamma: float, least: int) -> int:
    """A reward travels n steps with each backup, so a long horizon needs long returns."""
    if gamma == 0:
        return 1
    return max(least, min(_LONGEST_RETURN, round(1 / (1 - gamma) / _HORIZON_PER_RETURN_STEP)))
