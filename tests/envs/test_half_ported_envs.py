"""Envs that keep habits of the old Gym, or take their observations from a model or a table."""

import numpy as np
import pandas as pd
import pytest
import torch
from gymnasium.vector import SyncVectorEnv, VectorWrapper
from sample_envs import Walk, assert_same, play, setting

from dqn.common.errors import UserError
from dqn.envs import Envs, GymEnv, as_spec


class NoOptions(Walk):
    def reset(self, seed=None):
        return super().reset(seed=seed)


def test_a_reset_without_options_is_named():
    with pytest.raises(UserError, match="must take the keywords `seed` and `options`"):
        GymEnv(NoOptions).make(1)


@pytest.mark.parametrize(("position", "name"), [(2, "terminated"), (3, "truncated")])
@pytest.mark.parametrize("flag", [{"cell": 1}, {}, "no", np.zeros(2, bool), -1.0], ids=repr)
def test_a_flag_that_is_no_truth_value_is_refused(position, name, flag):
    with pytest.raises(UserError, match=f"{name} is a {type(flag).__name__} .*in that order"):
        GymEnv(Walk, {"twist": setting(position, flag)}).make(1)


def test_a_dict_that_comes_late_as_a_flag_ends_no_episode():
    envs = Envs(GymEnv(Walk, {"length": 200, "twist": setting(3, {"a": 1}), "at": 100}), 1)
    with pytest.raises(UserError, match="truncated is a dict"):
        play(envs, envs.reset(), 100)


@pytest.mark.parametrize(
    "flag", [1, 1.0, np.int8(1), np.array([True]), torch.tensor(True)], ids=repr
)
def test_any_truth_value_is_a_flag(flag):
    envs = Envs(GymEnv(Walk, {"twist": setting(3, flag)}), 1)
    assert [step.truncated[0] for step in play(envs, envs.reset(), 3)] == [False, False, True]


@pytest.mark.parametrize(
    ("old", "message"),
    [(lambda x: (*x[:3], x[4]), r"step\(\) must return"), (lambda x: (*x[:3], {}, {}), "a dict")],
)
def test_a_half_ported_vector_env_is_refused_too(old, message):
    env = VectorWrapper(SyncVectorEnv([Walk] * 2))
    env.step = lambda actions: old(env.env.step(actions))
    with pytest.raises(UserError, match=message):
        as_spec(env).make(2)


@pytest.mark.parametrize("name", ["observation", "action"])
def test_a_space_of_the_old_gym_is_called_that(name):
    def make():
        env = Walk()
        setattr(env, f"{name}_space", type("Discrete", (), {"__module__": "gym.spaces.discrete"})())
        return env

    with pytest.raises(UserError, match=f"the {name} space .* old gym's, and not Gymnasium's"):
        GymEnv(make).make(1)


def with_gradient(value):
    return torch.tensor(value, requires_grad=True) * 1


@pytest.mark.parametrize(
    ("position", "form"),
    [
        (0, with_gradient),
        (0, lambda shown: list(with_gradient(shown))),
        (0, lambda shown: pd.Series({"steps": int(shown[0]), "draw": shown[1]}, dtype=object)),
        (1, with_gradient),
    ],
)
def test_tensors_and_rows_of_a_table_are_read_as_their_numbers(position, form):
    def twist(result):
        result[position] = form(result[position])

    ours, plain = (Envs(GymEnv(Walk, keys), 1) for keys in ({"twist": twist}, {}))
    assert_same(play(ours, ours.reset(), 5), play(plain, plain.reset(), 5))
