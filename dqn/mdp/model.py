"""A finite MDP with S states and A actions. The pair (s, a) is numbered s·A + a."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse

from dqn.common.errors import UserError
from dqn.mdp.graphs import steps_from

DEFAULT_GAMMA = 0.99
PROBABILITY_TOLERANCE = 1e-6
# Far enough below the largest float that values and their squares cannot overflow.
MAX_REWARD = 1e100
WALL = -1


class Outcomes(NamedTuple):
    """Everything that can follow an action, as parallel arrays with one entry per outcome."""

    pair: np.ndarray
    probability: np.ndarray
    next_state: np.ndarray
    reward: np.ndarray
    terminated: np.ndarray

    @classmethod
    def from_rows(cls, rows: Sequence[tuple]) -> "Outcomes":
        table = np.array(rows, dtype=list(zip(cls._fields, "qdqd?", strict=True)))
        return cls(*(table[field] for field in cls._fields))

    def select(self, index: np.ndarray) -> "Outcomes":
        return Outcomes(*(column[index] for column in self))


class MDP:
    """A finite model. An action is legal in a state if it has outcomes there.

    Attributes:
        transitions: sparse [S·A, S], the probability of reaching s' with the episode going on.
        endings: [S, A], the probability that the episode ends: what a row of `transitions` lacks.
        rewards: [S, A], expected.
        legal: [S, A], bool.
        start: [S], the distribution of first states.
        gamma: the discount that the model's author suggests, if any.
        grid: [rows, columns] of state indices or WALL, if the model is a grid world.
    """

    def __init__(
        self,
        state_names: Sequence[str],
        action_names: Sequence[str],
        outcomes: Outcomes,
        start: np.ndarray,
        gamma: float | None = None,
        grid: np.ndarray | None = None,
    ) -> None:
        self.state_names = tuple(state_names)
        self.action_names = tuple(action_names)
        self.num_states = len(self.state_names)
        self.num_actions = len(self.action_names)
        self.gamma = gamma
        self.grid = grid
        self.start = self._checked_start(np.asarray(start, dtype=float))
        self.outcomes = kept = self._checked_outcomes(outcomes)

        self.legal = self._sum_by_pair(kept.pair, kept.probability) > 0
        self.rewards = self._sum_by_pair(kept.pair, kept.probability * kept.reward)
        self.endings = self._sum_by_pair(kept.pair, kept.probability * kept.terminated)
        going_on = kept.select(~kept.terminated)
        self.transitions = sparse.csr_array(
            (going_on.probability, (going_on.pair, going_on.next_state)),
            shape=(self.legal.size, self.num_states),
        )
        if not (has_action := self.legal.any(axis=1)).all():
            raise UserError(f"state {self.state_names[has_action.argmin()]!r} has no actions.")

        # The outcomes of pair i are first_outcome[i]:first_outcome[i + 1].
        self.first_outcome = np.searchsorted(kept.pair, np.arange(self.legal.size + 1))
        self._mass_before = np.concatenate([[0.0], np.cumsum(kept.probability)])

    @property
    def terminal(self) -> np.ndarray:
        """[S] bool: states where every action only ends the episode in place, with no reward."""
        pair, _, next_state, reward, terminated = self.outcomes
        state = pair // self.num_actions
        eventful = ~terminated | (reward != 0) | (next_state != state)
        return np.bincount(state[eventful], minlength=self.num_states) == 0

    @property
    def reachable(self) -> np.ndarray:
        """[S] bool: states in which an agent can ever be asked to act."""
        pairs, next_states = self.transitions.nonzero()
        edges = sparse.csr_array(
            (np.ones(len(pairs)), (pairs // self.num_actions, next_states)),
            shape=(self.num_states, self.num_states),
        )
        return np.isfinite(steps_from(edges, self.start > 0))

    def sample(self, states: np.ndarray, actions: np.ndarray, rng: np.random.Generator) -> Outcomes:
        """One random outcome for each of a batch of legal (state, action) pairs."""
        pairs = states * self.num_actions + actions
        first, last = self.first_outcome[pairs], self.first_outcome[pairs + 1] - 1
        mass = self._mass_before[first] + rng.random(len(pairs))
        drawn = np.searchsorted(self._mass_before, mass, side="right") - 1
        return self.outcomes.select(np.minimum(drawn, last))

    def _sum_by_pair(self, pair: np.ndarray, amounts: np.ndarray) -> np.ndarray:
        shape = (self.num_states, self.num_actions)
        return np.bincount(pair, amounts, minlength=shape[0] * shape[1]).reshape(shape)

    def _place(self, pair: int) -> str:
        state, action = divmod(pair, self.num_actions)
        place = f"state {self.state_names[state]!r}"
        return place if self.num_actions == 1 else f"{place}, action {self.action_names[action]!r}"

    def _checked_start(self, start: np.ndarray) -> np.ndarray:
        if start.shape != (self.num_states,):
            raise UserError(f"start: expected {self.num_states} probabilities, got {start.shape}.")
        if not (valid := start >= 0).all():
            state = valid.argmin()
            raise UserError(
                f"start: state {self.state_names[state]!r} has probability {start[state]:g}."
            )
        if abs(start.sum() - 1) > PROBABILITY_TOLERANCE:
            raise UserError(f"start: probabilities sum to {start.sum():.9g}, not 1.")
        return start / start.sum()

    def _checked_outcomes(self, outcomes: Outcomes) -> Outcomes:
        """The possible outcomes, sorted by pair, with probabilities scaled to sum to 1 exactly."""
        pair, probability, next_state, reward, _ = outcomes
        totals = self._sum_by_pair(pair, probability).ravel()[pair]
        checks = [
            (probability >= 0, probability, "probability {:g} is not between 0 and 1."),
            (np.abs(reward) <= MAX_REWARD, reward, "reward {:g} is too large or not a number."),
            ((next_state >= 0) & (next_state < self.num_states), next_state, "unknown state {}."),
            (
                np.abs(totals - 1) <= PROBABILITY_TOLERANCE,
                totals,
                "probabilities sum to {:.9g}, not 1.",
            ),
        ]
        for valid, values, problem in checks:
            if not valid.all():
                bad = valid.argmin()
                raise UserError(f"{self._place(pair[bad])}: {problem.format(values[bad])}")
        order = np.argsort(pair, kind="stable")
        scaled = outcomes._replace(probability=probability / totals)
        return scaled.select(order[probability[order] > 0])


def check_gamma(gamma: float) -> float:
    if not 0 <= gamma <= 1:
        raise UserError(f"gamma must be between 0 and 1, not {gamma:g}.")
    return gamma
