from collections import Counter

import gymnasium
import numpy as np
import pytest
from gymnasium.envs.toy_text import CliffWalkingEnv, FrozenLakeEnv
from gymnasium.utils.env_checker import check_env

from dqn.common.errors import UserError
from dqn.mdp import MDPEnv, model_of, parse_mdp, policy_iteration, value_iteration

BET = [
    {"to": "rich", "p": 0.2, "reward": 10},
    {"to": "rich", "p": 0, "reward": 99},
    {"to": "rich", "p": 0.3, "reward": 4},
    {"to": "broke", "p": 0.5, "reward": -1},
]
CASINO = parse_mdp(
    {
        "start": {"poor": 0.25, "rich": 0.75},
        "terminal": ["broke"],
        "transitions": {"poor": {"bet": BET}, "rich": {"bet": BET, "rest": {"to": "rich"}}},
    }
)


def first_steps(seed, count):
    env = MDPEnv(CASINO)
    env.reset(seed=seed)
    return [(env.reset()[0], env.step(0)[:3]) for _ in range(count)]


def test_env_samples_real_outcomes():
    starts, steps = zip(*first_steps(0, 5000), strict=True)
    assert np.mean(starts) == pytest.approx(0.75, abs=0.02)
    assert {step: n / 5000 for step, n in Counter(steps).items()} == pytest.approx(
        {(1, 10, False): 0.2, (1, 4, False): 0.3, (2, -1, True): 0.5}, abs=0.02
    )


def test_env_repeats_from_a_seed():
    assert first_steps(1, 50) == first_steps(1, 50) != first_steps(2, 50)


def test_env_masks_and_refuses_illegal_actions():
    env = MDPEnv(parse_mdp({"transitions": {"a": {"x": {"to": "b"}}, "b": {"y": {"to": "a"}}}}))
    assert env.reset()[1]["action_mask"].tolist() == [1, 0]
    assert env.step(0)[4]["action_mask"].tolist() == [0, 1]
    for action in (0, -1, 2):
        with pytest.raises(UserError, match="not legal in state 'b'"):
            env.step(action)


def test_env_follows_the_gymnasium_api():
    env = MDPEnv(parse_mdp({"terminal": ["broke"], "transitions": {"rich": BET}}))
    check_env(env, skip_render_check=True)
    assert env.reset()[1] == {}
    assert model_of(gymnasium.wrappers.TimeLimit(env, 5)) is env.mdp


@pytest.mark.parametrize("env_id", ["FrozenLake8x8-v1", "CliffWalkingSlippery-v1", "Taxi-v4"])
@pytest.mark.parametrize("gamma", [0.99, 1])
def test_both_solvers_agree_on_toy_text(env_id, gamma):
    mdp = model_of(gymnasium.make(env_id))
    expected = policy_iteration(mdp, gamma).q
    np.testing.assert_allclose(value_iteration(mdp, gamma).q, expected, atol=1e-7)


def test_taxi_masks_and_reachable_states():
    env = gymnasium.make("Taxi-v4")
    mdp = model_of(env)
    state, info = env.reset(seed=0)
    assert mdp.legal[state].tolist() == info["action_mask"].tolist()
    assert mdp.reachable.sum() == 400


class DoubledRewards(CliffWalkingEnv):
    def step(self, action):
        state, reward, *rest = super().step(action)
        return state, 2 * reward, *rest


class Corridor(gymnasium.Env):
    observation_space = gymnasium.spaces.Discrete(2)
    action_space = gymnasium.spaces.Discrete(1)

    def __init__(self):
        self.P = [[[(1.0, 0, 3.0, True)]], [[(1.0, 0, 1.0, False)]]]
        self.state = None

    def reset(self, *, seed=None, options=None):
        self.state = 1
        return self.state, {}

    def step(self, action):
        _, self.state, reward, terminated = self.P[self.state][action][0]
        return self.state, reward, terminated, False, {}


def test_a_custom_env_is_read_without_being_disturbed():
    env = Corridor()
    assert policy_iteration(model_of(env), 0.5).start_value == 2.5
    assert env.state is None


@pytest.mark.parametrize(
    "make",
    [
        lambda: gymnasium.make("CartPole-v1"),
        lambda: gymnasium.make("Blackjack-v1"),
        lambda: gymnasium.make("Taxi-v4", fickle_passenger=True),
        lambda: gymnasium.wrappers.FlattenObservation(FrozenLakeEnv()),
        lambda: gymnasium.wrappers.TransformReward(FrozenLakeEnv(), lambda reward: -reward),
        DoubledRewards,
    ],
)
def test_envs_without_a_faithful_model(make):
    assert model_of(make()) is None
