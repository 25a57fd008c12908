"""Threads that share a policy never share what it remembers."""

import copy
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete
from test_policy_masks import policy_for

from dqn.common.errors import UserError
from dqn.envs.actions import Actions
from dqn.envs.fields import fields_of
from dqn.envs.spaces import Spaces

EPISODES = np.random.default_rng(0).normal(size=(2, 4, 2))


def stacking(frames, *overrides):
    spaces = Spaces(tuple(fields_of(Box(-9, 9, (2,)))), Actions.of(Discrete(3)), frames)
    return policy_for(spaces, *overrides)


@pytest.fixture(params=[(3,), (1, "memory=gru")], ids=["frames", "memory"])
def policy(request):
    return stacking(*request.param)


@pytest.fixture
def threads():
    """Two functions, each of which calls its argument in a thread of its own."""
    with ThreadPoolExecutor(1) as one, ThreadPoolExecutor(1) as other:
        yield [lambda *call, pool=pool: pool.submit(*call).result() for pool in (one, other)]


def step(policy, obs):
    return policy.q_values(obs).tolist(), policy.act(obs)


def alone(policy, episode):
    policy.reset()
    return [step(policy, obs) for obs in episode]


def test_each_thread_has_its_own_episode(policy, threads):
    expected = [alone(policy, episode) for episode in EPISODES]
    for thread in threads:
        thread(policy.reset)
    for at in range(4):
        for thread, episode, steps in zip(threads, EPISODES, expected, strict=True):
            assert thread(step, policy, episode[at]) == steps[at]


def test_a_thread_that_never_resets_is_served_only_while_it_is_alone(policy, threads):
    expected = alone(copy.copy(policy), EPISODES[0])
    policy.reset()
    assert [threads[0](step, policy, obs) for obs in EPISODES[0]] == expected
    with pytest.raises(UserError, match="another thread uses it too"):
        threads[1](policy.act, EPISODES[0, 0])
    policy.reset()  # This may be meant for the first thread's episode.
    with pytest.raises(UserError, match="another thread uses it too"):
        threads[0](policy.act, EPISODES[0, 0])


def test_an_episode_can_pass_from_thread_to_thread(policy, threads):
    episode = policy.episode()
    found = [threads[at % 2](step, episode, obs) for at, obs in enumerate(EPISODES[0])]
    assert found == alone(policy, EPISODES[0])


def test_a_deep_or_pickled_copy_goes_on_from_where_it_was_made(policy):
    expected = alone(policy, EPISODES[0])
    alone(policy, EPISODES[0, :3])
    for other in (copy.deepcopy(policy), pickle.loads(pickle.dumps(policy)), policy):
        assert step(other, EPISODES[0, 3]) == expected[3]


def test_calls_that_remember_nothing_need_no_reset(threads):
    for policy, obs in ((stacking(1), EPISODES[0, 0]), (stacking(4), EPISODES[0])):
        for thread in threads:
            assert thread(step, policy, obs) == step(policy, obs)
            assert thread(policy.act_batch, obs[None]).tolist() == [policy.act(obs)]
