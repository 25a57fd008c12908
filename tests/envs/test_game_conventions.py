"""Games tell their rewards and their next mover in several ways, and all must be read alike."""

import types

import numpy as np
import pytest
from gymnasium import spaces
from harness import loop_of, settings
from pettingzoo.classic.connect_four import connect_four
from pettingzoo.classic.rps import rps
from sample_envs import play
from small_games import Nim
from test_self_play import NIM, TABLE, largest_error

from dqn.common.errors import UserError
from dqn.envs import Envs, TwoPlayerEnv


class Summing(Nim):
    """It keeps the sums that `last()` reads. With `restarts`, a move clears the mover's."""

    def __init__(self, shown="nothing", restarts=True, **keys):
        super().__init__(**keys)
        self.shown, self.restarts = shown, restarts

    def reset(self, seed=None, options=None):
        super().reset(seed)
        self._cumulative_rewards = dict.fromkeys(self.agents, 0)

    def step(self, action):
        if self.restarts:
            self._cumulative_rewards[self.agent_selection] = 0
        super().step(action)
        self._accumulate_rewards()
        if self.shown == "nothing" or (self.shown == "all but the last" and not self.stones):
            self._clear_rewards()


class OwnLast(Summing):
    def step(self, action):
        self._cumulative_rewards = self.sums
        super().step(action)
        self._cumulative_rewards = None

    def reset(self, seed=None, options=None):
        super().reset(seed)
        self.sums = self._cumulative_rewards

    def last(self):
        return None, self.sums[self.agent_selection], False, False, {}


class Overwriting(Summing):
    def step(self, action):
        Nim.step(self, action)
        self._cumulative_rewards = dict(self.rewards)


class OnlyWinnersCount(Summing):
    def step(self, action):
        super().step(action)
        self._cumulative_rewards = {who: max(x, 0) for who, x in self._cumulative_rewards.items()}


def played(game, **keys):
    envs = Envs(TwoPlayerEnv(game, workers=0, **keys), 2)
    return play(envs, envs.reset(0), 80)


@pytest.mark.parametrize(
    "game",
    [
        Summing,
        lambda: Summing(restarts=False),
        lambda: Summing("all"),
        lambda: Summing("all", restarts=False),
        lambda: Summing("all but the last"),
        OwnLast,
        Overwriting,
    ],
)
def test_a_move_earns_the_same_wherever_the_game_shows_its_rewards(game):
    ours, theirs = ([step.reward.tolist() for step in played(each)] for each in (game, Nim))
    assert ours == theirs and np.any(ours)


def test_a_game_whose_rewards_show_only_in_last_is_learnt():
    assert largest_error(loop_of(settings(*NIM, *TABLE), TwoPlayerEnv(Summing))) < 0.005


def test_rewards_in_last_must_be_zero_sum_too():
    with pytest.raises(UserError, match="not zero-sum"):
        played(OnlyWinnersCount)


class Cutting(Nim):
    """It truncates itself after two moves, and `then` says what becomes of `agent_selection`."""

    def __init__(self, then, **keys):
        super().__init__(**keys)
        self.then = then

    def reset(self, seed=None, options=None):
        super().reset(seed)
        self.moves = 0
        self.agent_selection = self.turn = self.agents[self.stones % 2]

    def step(self, action):
        mover = self.agent_selection
        super().step(action)
        self.moves, self.turn = self.moves + 1, self.agent_selection
        if self.moves == 2 and self.stones:
            self.truncations = dict.fromkeys(self.agents, True)
            if self.then == "deads first":
                self._deads_step_first()
            self.agent_selection = {"first": "ann", "stays": mover}.get(
                self.then, self.agent_selection
            )

    @property
    def infos(self):
        # As Shimmy's, if it is the mask that tells: the player who waits has no legal move.
        turn = self.turn if self.then == "first" else self.agent_selection
        masks = {who: {"action_mask": self.mask() * (who == turn)} for who in self.agents}
        return masks if self.mask_in == "info" else {who: {} for who in self.agents}


@pytest.mark.parametrize(
    ("then", "again", "mask_in"),
    [
        ("deads first", True, "observation"),
        ("deads first", True, "info"),
        ("first", True, "info"),
        ("first", False, "observation"),
        ("stays", False, "info"),
    ],
)
def test_a_game_that_truncates_itself_is_valued_from_the_real_next_movers_view(
    then, again, mask_in
):
    keys = {"again": again, "mask_in": mask_in}
    ours = played(Cutting, kwargs={"then": then, **keys})
    theirs = played(Nim, kwargs=keys, max_episode_steps=2)
    cut = np.array([step.truncated for step in ours])
    assert cut.sum() > 5
    for name in ("passed", "mask"):
        seen, right = (np.array([getattr(x, name) for x in steps]) for steps in (ours, theirs))
        np.testing.assert_array_equal(seen[cut], right[cut])


class OpenSpielCompatibilityV0(Nim):
    """Shimmy's adapter says of every game that it is not parallelizable."""

    def __init__(self, dynamics):
        super().__init__()
        self.metadata = {"is_parallelizable": False}
        dynamics = types.SimpleNamespace(name=dynamics)
        self.game_type = types.SimpleNamespace(dynamics=dynamics, short_name="goofspiel")


def test_openspiels_simultaneous_games_are_refused_and_its_others_are_not():
    with pytest.raises(UserError, match=r"move simultaneously \(OpenSpiel says so of goofspiel"):
        played(OpenSpielCompatibilityV0, kwargs={"dynamics": "SIMULTANEOUS"})
    assert played(OpenSpielCompatibilityV0, kwargs={"dynamics": "SEQUENTIAL"})


def test_simultaneous_moves_that_a_game_does_not_declare_are_refused():
    def undeclared():
        game = rps.raw_env()
        game.metadata = {}
        return game

    with pytest.raises(UserError, match=r"simultaneously \(no move of player_0 shows"):
        played(undeclared)


class Blind(Nim):
    """Nobody sees the pile, but the players do take turns."""

    def observation_space(self, agent):
        return spaces.Discrete(1)

    def observe(self, agent):
        return 0


def test_hidden_information_is_not_taken_for_simultaneous_moves():
    assert played(Blind, kwargs={"again": False, "mask_in": "info"})


def test_copies_of_a_connect_four_object_play_as_new_games_do():
    game = connect_four.env()
    spec = TwoPlayerEnv(game, workers=0)
    assert spec.fixed_count is None
    for copy in spec.make(8).envs:
        kinds = {name: type(value) for name, value in vars(copy.unwrapped).items()}
        assert kinds == {name: type(value) for name, value in vars(game.unwrapped).items()}
