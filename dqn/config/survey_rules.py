"""What the findings of a survey mean for the settings, with one rule for each key."""

from collections.abc import Callable
from typing import Any, NamedTuple

from dqn.config.composing.budget import HELD, MOST_DECAY
from dqn.config.settings import Settings
from dqn.envs import EnvSpec
from dqn.envs.backend import Findings

_HORIZON_IN_EPISODES = 4  # The last reward of an episode then counts for e^(−1/4) = 78%.
_SHORTEST_HORIZON = 10
_GAMMA_OF_TRADE = 0.997  # At 0.99, what is held for ten steps has to gain a tenth of its price.
_HORIZON_PER_RETURN_STEP, _LONGEST_RETURN = 150, 10
# Where places look alike, short returns let a loop borrow the value of the way to the reward.
# Where rewards are frequent, long ones only add noise.
_RETURN_TO_A_RARE_REWARD = 16
_RETURN_AMONG_DISCRETE_CHOICES = 3
_RETURN_OF_TRADE = 2  # A longer return would add the luck of more prices.
_HIGH_EPSILON = 0.2

Advice = tuple[Any, str] | None  # a key's new value, and any sentence that tells the user why


class Case(NamedTuple):
    """All that a rule may look at. `changes` are those of the rules before it."""

    found: Findings
    settings: Settings
    spec: EnvSpec
    changes: dict[str, Any]

    @property
    def has_rare_reward(self) -> bool:
        """Whether a reward is rare, and may need several dimensions to explore at once."""
        is_hard = not (self.found.unrelated or self.settings.hindsight)
        return self.found.pays_seldom and self.spec.is_factored and is_hard

    @property
    def steers(self) -> bool:
        """Whether the action is one quantity, which moves the state and is not bought or sold."""
        return self.found.continuous == (True,) and not (self.found.trades or self.found.unrelated)

    @property
    def steers_safely(self) -> bool:
        """Whether, besides, no single step can cost much."""
        return self.steers and self.found.goes_on and self.found.is_smooth


def _gamma(case: Case) -> Advice:
    horizon = _better_gamma(case.found, case.settings.final_gamma, case.has_rare_reward)
    return horizon and (horizon[0], f"{horizon[1]}, so gamma={horizon[0]:g}.")


def _better_gamma(found: Findings, usual: float, is_rare: bool) -> tuple[float, str] | None:
    """A γ that suits the task better than the `usual` one, and the reason."""
    if found.unrelated:
        return 0.0, "An action changes nothing but its own reward"
    if found.trades:
        return _GAMMA_OF_TRADE, "Costs come back as later gains, on which discounting is interest"
    # With no other reward on the way, only the discount makes a detour worse than the straight way.
    if is_rare and (length := found.length or found.limit):
        gamma = _gamma_for(max(length / 2, _SHORTEST_HORIZON))
        return gamma, f"Episodes of random play last {length:,.0f} steps, nearly all with no reward"
    # Where the play decides the length, looking beyond one episode only adds noise.
    episodes = _HORIZON_IN_EPISODES if found.has_fixed_length else 1
    if found.length and (gamma := _gamma_for(episodes * found.length)) > usual:
        return gamma, f"Episodes of random play end after about {found.length:,.0f} steps"
    if found.limit and (gamma := _gamma_for(max(found.limit, _SHORTEST_HORIZON))) < usual:
        return gamma, f"Episodes are cut after {found.limit:,} steps"
    return None


def _gamma_for(horizon: float) -> float:
    """1 − 1 / `horizon`, rounded so that chance in the survey seldom shows in it."""
    return round(1 - float(f"{1 / horizon:.0e}"), 10)


def _hidden_limit(case: Case) -> Advice:
    if not (limit := case.found.hidden_limit) or case.found.unrelated:
        return None
    return limit, (
        f"Episodes terminate at step {limit:,}, which no observation foretells, so that counts as "
        "a time limit. env.hidden_limit=null turns this off."
    )


def _dead_moves(case: Case) -> Advice:
    is_plain = case.settings.env.get("frame_stack") == 1 and not case.settings.hindsight
    if not (case.found.has_dead_moves and is_plain):
        return None
    return True, (
        "Some moves change nothing, so each is valued by its own reward alone. "
        "dead_moves=false turns this off."
    )


def _epsilon(case: Case) -> Advice:
    start = case.settings.exploration["epsilon"].get("start")
    if isinstance(start, int | float) and start < _HIGH_EPSILON:
        return None
    if case.has_rare_reward:
        reason = "Random play seldom meets a reward"
    elif case.steers_safely:
        # With fewer random steps, it settles beside its goal and never learns of the way there.
        reason = "Random play met no fall and no jump in reward"
    else:
        return None
    return _HIGH_EPSILON, f"{reason}, so exploration.epsilon.end={_HIGH_EPSILON}."


def _held(case: Case) -> Advice:
    """A held action reaches far, and a lone dimension has no others whose work it could spoil."""
    return (HELD, f"The action is one number, so exploration.held={HELD}.") if case.steers else None


def _cut_returns(case: Case) -> Advice:
    """Whole returns learn sooner, but count the cost of exploring, and so shun every edge."""
    if not case.steers or case.steers_safely or case.settings.longest_n_step == 1:
        return None
    return True, "A random action may cost much, so cut_returns=true."


def _n_step(case: Case) -> Advice:
    if case.has_rare_reward:
        return _LONGEST_RETURN, f"A rare reward must count for long, so n_step={_LONGEST_RETURN}."
    gamma, steps = case.changes.get("gamma"), case.settings.longest_n_step
    if "dead_moves" in case.changes:
        steps = 1 if case.found.pays_often else _RETURN_TO_A_RARE_REWARD
    elif case.found.trades:
        steps = min(steps, _RETURN_OF_TRADE)
    elif case.found.goes_on and not any(case.found.continuous):
        steps = min(steps, _RETURN_AMONG_DISCRETE_CHOICES)  # No fall has to be foreseen.
    if gamma == 0:
        steps = 1
    elif gamma:  # A reward travels n steps with each backup, so a long horizon needs long returns.
        steps = max(steps, min(_LONGEST_RETURN, round(1 / (1 - gamma) / _HORIZON_PER_RETURN_STEP)))
    return None if steps == case.settings.longest_n_step else (steps, "")


def _weight_decay(case: Case) -> Advice:
    """Prices are mostly noise, which a network would otherwise learn by heart."""
    if not (case.found.trades and case.spec.is_factored):
        return None
    decay = min(MOST_DECAY, 2 * case.settings.optimizer["weight_decay"])
    return decay, f"The prices of a trade hold much noise, so optimizer.weight_decay={decay:g}."


RULES: dict[str, Callable[[Case], Advice]] = {
    "gamma": _gamma,
    "env.hidden_limit": _hidden_limit,
    "dead_moves": _dead_moves,
    "exploration.epsilon.end": _epsilon,
    "exploration.held": _held,
    "cut_returns": _cut_returns,
    "n_step": _n_step,
    "optimizer.weight_decay": _weight_decay,
}
