import contextlib
import copy
import random

import numpy as np
import pytest
import torch
from awkward_envs import Careless, Count
from sample_envs import Walk, assert_same, play, played_back

from dqn.envs import Envs, GymEnv

KINDS = [{"generator": name} for name in ("np.random", "random", "torch")] + [{"reseeds": True}]


def history(spec, seed=0, ticks=30):
    with contextlib.closing(Envs(spec, 2, [seed])) as envs:
        return play(envs, envs.reset(), ticks)


def scramble(seed):
    np.random.seed(seed)
    random.seed(seed)
    torch.manual_seed(seed)
    np.random.normal()  # leaves the second of a pair waiting


def draws():
    return np.random.normal(), np.random.rand(), random.random(), torch.rand(()).item()


@pytest.mark.parametrize("kwargs", KINDS)
def test_the_seed_fixes_the_env_and_the_callers_streams_are_left_alone(kwargs):
    scramble(1)
    expected = draws()
    scramble(1)
    first = history(GymEnv(Careless, kwargs))
    assert draws() == expected
    spec = GymEnv(Careless, kwargs)
    assert_same(history(spec), first)
    assert spec.repeats and spec.fixed_count is None
    shown = [step.obs[0][:, 1] for step in first + history(spec, seed=1)]
    assert len(np.unique(shown)) == 120


def test_workers_draw_the_same():
    assert_same(history(GymEnv(Careless, workers=2)), history(GymEnv(Careless, workers=0)))


@pytest.mark.parametrize("kwargs", KINDS)
def test_other_envs_do_not_disturb_it_and_it_can_be_played_back(kwargs):
    spec = GymEnv(Careless, kwargs)
    envs, alone, other = Envs(spec, 3), Envs(spec, 3), Envs(spec, 3)
    envs.backend.reseed_after = alone.backend.reseed_after = other.backend.reseed_after = 10
    step, expected = play(envs, envs.reset(), 25)[-1], play(alone, alone.reset(), 25)[-1]
    history(spec, seed=5)
    stored = copy.deepcopy(step)
    assert played_back(other, envs.state_dict(), stored)
    later = play(alone, expected, 20)
    assert_same(play(envs, step, 20), later)
    assert_same(play(other, stored, 20), later)


def test_a_draw_that_the_trial_never_reaches_is_seeded_too():
    class Rare(Walk):
        def step(self, action):
            seen, _, *rest = super().step(action)
            return seen, random.random() + np.random.rand() if seen[0] > 70 else 0.0, *rest

    first, second = (history(GymEnv(Rare, {"length": 99}), ticks=80) for _ in range(2))
    assert first[-1].reward.all()
    assert_same(first, second)


def test_an_env_that_keeps_to_its_own_generator_is_not_wrapped():
    assert [type(env) for env in GymEnv(Count).make(1).envs] == [Count]
    assert [type(env) for env in GymEnv(Careless, seed_globals=False).make(1).envs] == [Careless]
    assert [type(env) for env in GymEnv(Count, seed_globals=True).make(1).envs] != [Count]
